"""Labelled graphs, and the forms in which graph encoders read them. Cycles and separate pieces are allowed."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple


class Edge(NamedTuple):
    """A labelled edge from the node numbered `head` to the node numbered `tail`."""

    head: int
    label: str
    tail: int


@dataclass(frozen=True)
class Graph:
    """A directed graph: each node's text, and the labelled edges between their numbers."""

    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]

    def _outgoing(self) -> list[list[Edge]]:
        outgoing: list[list[Edge]] = [[] for _ in self.nodes]
        for edge in self.edges:
            outgoing[edge.head].append(edge)
        return outgoing

    def _roots(self) -> list[int]:
        return sorted(set(range(len(self.nodes))) - {edge.tail for edge in self.edges})

    def depth_first(self) -> Graph:
        """The same graph, renumbered depth first: from each root, then from any node that a cycle hid."""
        outgoing = self._outgoing()
        numbers: dict[int, int] = {}
        stack = [*self._roots(), *range(len(self.nodes))][::-1]
        while stack:
            if (node := stack.pop()) not in numbers:
                numbers[node] = len(numbers)
                stack += [edge.tail for edge in reversed(outgoing[node])]
        edges = tuple(Edge(numbers[head], label, numbers[tail]) for head, label, tail in self.edges)
        return Graph(tuple(self.nodes[node] for node in numbers), edges)

    def with_label_nodes(self) -> Graph:
        """The Levi graph, in which each edge's label is a node between its ends (Ribeiro et al., 2019)."""
        edges = []
        for label_node, (head, _, tail) in enumerate(self.edges, len(self.nodes)):
            edges += [Edge(head, "", label_node), Edge(label_node, "", tail)]
        labels = [edge.label for edge in self.edges]
        return Graph((*self.nodes, *labels), tuple(edges))

    def visits(self) -> Graph:
        """The graph unrolled into trees, with a node for each arrival at a vertex (Distiawan Trisedya et al., 2018).

        The order is topological and breadth first. A vertex is left once, from its latest arrival.
        """
        outgoing = self._outgoing()
        in_degree = Counter(edge.tail for edge in self.edges)
        ready = deque(self._roots())
        remaining = dict.fromkeys(range(len(self.nodes)))
        nodes: list[str] = []
        edges: list[Edge] = []
        latest: dict[int, int] = {}

        def arrive(vertex: int) -> int:
            latest[vertex] = len(nodes)
            nodes.append(self.nodes[vertex])
            return latest[vertex]

        while remaining:
            if ready:
                vertex = ready.popleft()
            else:  # a cycle: break it at a vertex that has been reached, or else at the first
                reached = (vertex for vertex in remaining if vertex in latest)
                vertex = next(reached, next(iter(remaining)))
            del remaining[vertex]
            start = latest[vertex] if vertex in latest else arrive(vertex)
            for _, label, tail in outgoing[vertex]:
                edges.append(Edge(start, label, arrive(tail)))
                in_degree[tail] -= 1
                if not in_degree[tail] and tail in remaining:
                    ready.append(tail)
        return Graph(tuple(nodes), tuple(edges))
