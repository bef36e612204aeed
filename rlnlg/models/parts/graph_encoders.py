"""Graph encoders, which turn a vector for each node into a state for each node.

A batch is one graph, whose sources are not connected to each other.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlnlg.config.parts import Parts


class Edges(NamedTuple):
    """A graph's directed edges, each from a head node to a tail node, with their embedded labels."""

    heads: Tensor
    tails: Tensor
    labels: Tensor  # (edges, embedding size)

    def reversed(self) -> Edges:
        return Edges(self.tails, self.heads, self.labels)

    def sum_incoming(self, messages: Tensor, nodes: int) -> Tensor:
        """For each node, the sum of the messages on the edges that enter it."""
        return messages.new_zeros(nodes, *messages.shape[1:]).index_add(0, self.tails, messages)


class GtrLstm(nn.Module):
    """GTR-LSTM (Distiawan Trisedya et al., 2018): each entity and its predicate are read after their parent.

    The graph must be a set of trees, as `Graph.visits` gives.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.width = size
        self.gates = nn.Linear(2 * inputs + size, 3 * size)
        self.forget = nn.Linear(inputs + size, size)

    def forward(self, nodes: Tensor, edges: Edges) -> Tensor:
        predicates = edges.sum_incoming(edges.labels, len(nodes))
        parents = edges.heads.new_full((len(nodes),), -1).index_copy(0, edges.tails, edges.heads)
        hidden = cell = nodes.new_zeros(len(nodes) + 1, self.width)  # the last row stands for no parent
        level = (parents < 0).nonzero()[:, 0]
        while len(level):
            inputs = nodes[level], predicates[level]
            parent_hidden = hidden[parents[level]]
            input_gate, output, candidate = self.gates(torch.cat([*inputs, parent_hidden], dim=1)).chunk(3, dim=1)
            forget = sum(self.forget(torch.cat([vector, parent_hidden], dim=1)).sigmoid() for vector in inputs)
            new_cell = cell[parents[level]] * forget + input_gate.sigmoid() * candidate.tanh()
            cell = cell.index_copy(0, level, new_cell)
            hidden = hidden.index_copy(0, level, output.sigmoid() * new_cell.tanh())
            level = torch.isin(parents, level).nonzero()[:, 0]
        return hidden[:-1]


class GraphStateLstm(nn.Module):
    """The graph-state LSTM (Song et al., 2018): all nodes step together, reading their neighbours both ways."""

    def __init__(self, inputs: int, size: int, steps: int) -> None:
        super().__init__()
        self.width = size
        self.steps = steps
        self.neighbours = nn.Linear(2 * inputs, size)
        self.fixed = nn.Linear(2 * size, 4 * size)
        self.moving = nn.Linear(2 * size, 4 * size, bias=False)

    def forward(self, nodes: Tensor, edges: Edges) -> Tensor:
        directions = edges, edges.reversed()
        count = len(nodes)
        around = [way.sum_incoming(torch.cat([nodes[way.heads], way.labels], dim=1), count) for way in directions]
        fixed = self.fixed(torch.cat([self.neighbours(inputs).tanh() for inputs in around], dim=1))
        hidden = cell = nodes.new_zeros(count, self.width)
        for _ in range(self.steps):
            messages = torch.cat([way.sum_incoming(hidden[way.heads], count) for way in directions], dim=1)
            input_gate, forget, output, candidate = (fixed + self.moving(messages)).chunk(4, dim=1)
            cell = forget.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            hidden = output.sigmoid() * cell.tanh()
        return hidden


class GgnnLayer(nn.Module):
    """A layer of a gated graph neural network."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        size = parts.hidden_size
        self.message = nn.Linear(size, size, bias=False)
        self.update = nn.GRUCell(size, size)

    def forward(self, states: Tensor, edges: Edges) -> Tensor:
        return self.update(self.message(edges.sum_incoming(states[edges.heads], len(states))), states)


class GatLayer(nn.Module):
    """A layer of a graph attention network. A node attends to itself too."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        size = parts.hidden_size
        self.heads = parts.heads
        self.values = nn.Linear(size, size)
        self.score = nn.Linear(2 * size, parts.heads, bias=False)

    def forward(self, states: Tensor, edges: Edges) -> Tensor:
        count = len(states)
        loops = torch.arange(count, device=states.device)
        values = self.values(states)
        edges = Edges(torch.cat([edges.heads, loops]), torch.cat([edges.tails, loops]), edges.labels)
        scores = F.leaky_relu(self.score(torch.cat([values[edges.heads], values[edges.tails]], dim=1)), 0.2)
        # A softmax over the edges that enter each node.
        receivers = edges.tails[:, None].expand_as(scores)
        highest = scores[-count:].detach().scatter_reduce(0, receivers, scores.detach(), "amax")
        weights = (scores - highest[edges.tails]).exp()[..., None]  # (edges, heads, 1)
        messages = edges.sum_incoming(weights * values[edges.heads].unflatten(1, (self.heads, -1)), count)
        return states + F.elu(messages / edges.sum_incoming(weights, count)).flatten(1)


class GinLayer(nn.Module):
    """A layer of a graph isomorphism network."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        size = parts.hidden_size
        self.layers = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size), nn.LayerNorm(size))

    def forward(self, states: Tensor, edges: Edges) -> Tensor:
        return self.layers(states + edges.sum_incoming(states[edges.heads], len(states)))


class DualGraphEncoder(nn.Module):
    """Two graph networks, one top-down and one bottom-up, whose states are concatenated (Ribeiro et al., 2019)."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        layer = {"ggnn": GgnnLayer, "gat": GatLayer, "gin": GinLayer}[parts.graph]
        self.width = 2 * parts.hidden_size
        self.project = nn.Linear(parts.embedding_size, self.width)
        self.down = nn.ModuleList(layer(parts) for _ in range(parts.graph_steps))
        self.up = nn.ModuleList(layer(parts) for _ in range(parts.graph_steps))

    def forward(self, nodes: Tensor, edges: Edges) -> Tensor:
        down, up = self.project(nodes).chunk(2, dim=1)
        for downward, upward in zip(self.down, self.up, strict=True):
            down = downward(down, edges)
            up = upward(up, edges.reversed())
        return torch.cat([down, up], dim=1)


def build_graph_encoder(parts: Parts) -> GtrLstm | GraphStateLstm | DualGraphEncoder | None:
    """The graph encoder that `parts.graph` names, if any."""
    if parts.graph == "gtr":
        return GtrLstm(parts.embedding_size, parts.hidden_size)
    if parts.graph == "state":
        return GraphStateLstm(parts.embedding_size, parts.hidden_size, parts.graph_steps)
    return None if parts.graph == "none" else DualGraphEncoder(parts)
