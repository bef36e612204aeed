"""The data-to-text parts, each against what its paper says of it."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlnlg
from rlnlg.config.parts import Parts
from rlnlg.data.example import Example
from rlnlg.data.graphs import Edge, Graph
from rlnlg.data.records import read_record
from rlnlg.data.splits import read_split
from rlnlg.models.parts.graph_encoders import Edges, build_graph_encoder
from rlnlg.models.policy import Sampling
from rlnlg.rewards import Context, load_reward
from tests.architectures import ACTS, RECORDS, built, unwrapped

TREE = [(0, 1), (0, 2), (1, 3)]


def states(kind, pairs, nodes, steps=2):
    torch.manual_seed(0)
    encoder = build_graph_encoder(Parts(graph=kind, embedding_size=8, hidden_size=8, graph_steps=steps)).double()
    return encoder(nodes, Edges(*torch.tensor(pairs).T, torch.ones(len(pairs), 8).double()))


def changed_by(node, kind, pairs, steps=2, part=slice(None)):
    nodes = torch.randn(max(map(max, pairs)) + 1, 8, generator=torch.Generator().manual_seed(1)).double()
    edited = nodes.index_fill(0, torch.tensor([node]), 0.5)
    difference = states(kind, pairs, nodes, steps) - states(kind, pairs, edited, steps)
    return difference[:, part].abs().sum(1).nonzero()[:, 0].tolist()


def test_a_gtr_vertex_depends_on_its_ancestors_and_not_on_its_siblings():
    assert [changed_by(node, "gtr", TREE) for node in range(4)] == [[0, 1, 2, 3], [1, 3], [2], [3]]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=12))
def test_any_graph_is_visited_as_trees_that_keep_every_node_and_edge(pairs):
    graph = Graph(tuple("abcdef"), tuple(Edge(head, str(n), tail) for n, (head, tail) in enumerate(pairs)))

    def triples(one):
        return sorted((one.nodes[head], label, one.nodes[tail]) for head, label, tail in one.edges)

    visits = graph.visits()
    assert triples(visits) == triples(graph) == triples(graph.depth_first())
    assert set(visits.nodes) == set(graph.depth_first().nodes) == set("abcdef")
    assert all(head < tail for head, _, tail in visits.edges)
    assert len({edge.tail for edge in visits.edges}) == len(pairs)


def test_a_vertex_is_left_only_once_all_of_its_parents_have_reached_it():
    visits = read_record("a | p | c\nc | q | d\na | r | b\nb | s | c").as_graph().visits()
    assert (visits.nodes, visits.edges[-1]) == (("a", "c", "b", "c", "d"), (3, "q", 4))


def test_a_reentrant_node_is_one_node_and_labels_become_nodes_depth_first():
    graph = read_record("(w / want-01 :ARG0 (b / boy) :ARG1 (g / go-02 :ARG0 b :polarity -))").as_graph()
    assert graph == Graph(
        ("want", "boy", "go", "-"), ((0, "ARG0", 1), (0, "ARG1", 2), (2, "ARG0", 1), (2, "polarity", 3))
    )
    assert " ".join(graph.with_label_nodes().depth_first().nodes) == "want ARG0 boy ARG1 go ARG0 polarity -"


@pytest.mark.parametrize("kind", ["state", "ggnn", "gat", "gin"])
def test_renumbering_the_nodes_permutes_their_states(kind):
    pairs, nodes, new = [*TREE, (3, 0), (2, 2)], torch.randn(4, 8).double(), [2, 0, 3, 1]
    moved = states(kind, [(new[head], new[tail]) for head, tail in pairs], nodes[torch.tensor(new).argsort()])
    torch.testing.assert_close(moved[new], states(kind, pairs, nodes))


@pytest.mark.parametrize("steps", [2, 3])
def test_a_graph_state_hears_from_as_many_hops_as_it_has_steps(steps):
    assert changed_by(0, "state", [(0, 1), (2, 1), (2, 3), (3, 4), (4, 5)], steps) == list(range(steps + 1))


@pytest.mark.parametrize("kind", ["ggnn", "gat", "gin"])
def test_a_leaf_reaches_its_parents_bottom_up_state_and_not_its_top_down_one(kind):
    assert changed_by(3, kind, TREE, part=slice(8)) == [3]
    assert changed_by(3, kind, TREE, part=slice(8, None)) == [0, 1, 3]


@pytest.mark.parametrize("model", ["gtr-lstm", "graph-lstm", "dual-graph", "sc-lstm", "content-selection"])
@pytest.mark.parametrize("room", [3, 512])
def test_odd_records_are_read_whole_or_cut(model, room):
    sources = [
        "(a / alone)",
        "(a / b :c (d / e :f a) :g d :h a)",
        "a | is | a\nb | near | c\nb | near | c",
        'name[A, "B" [C]], name[D]',
        "goodbye()",
    ]
    policy, rows = built(model=model, max_source_tokens=room), [Example("1", one, ("a",)) for one in sources]
    assert policy.generate(rows) == [policy.generate([row])[0] for row in rows]
    assert policy.score(policy.encode(rows), policy.targets(rows, ["a"] * 5), Sampling()).log_probs.isfinite().all()
    assert policy.is_cut(rows[3]) == (room == 3)


@torch.no_grad()
def acts_after_each_token(policy, row):
    model = unwrapped(policy).model
    memory, ids = policy.encode([row]).memory, policy.targets([row], row.references[:1]).ids[0, 0]
    state, acts = model.decoder.start(memory), []
    for token in ids[:-1]:
        model.step(token[None], state, memory)
        acts.append(state.act[0])
    return [model.vocabulary.tokens[token] for token in ids[:-1]], torch.stack(acts)


def test_no_entry_of_the_act_rises_its_type_stays_and_what_is_left_at_the_end_is_a_loss():
    policy = built(model="sc-lstm")
    _, acts = acts_after_each_token(policy, ACTS[0])
    assert (acts.diff(dim=0) <= 0).all()
    assert (acts[:, unwrapped(policy).vocabulary.acts["inform"]] == 1).all()
    losses = policy.encode(ACTS[:1]).supervised_losses(policy.targets(ACTS[:1], ACTS[0].references))
    assert 1 < losses["act"].item() == pytest.approx(acts[-1].sum().item() - 1, abs=0.01)


@pytest.mark.slow
def test_after_training_a_slot_drops_as_it_is_said(public_data, tmp_path):
    data, sizes = public_data / "rnnlg-restaurant", {"embedding_size": 48, "hidden_size": 48}
    rlnlg.train(model="sc-lstm", data=data, **sizes, steps=250, lr=0.02, eval_every=0, guard=False, out=tmp_path)
    policy, drops = rlnlg.load(tmp_path / "last").policy, []
    for row in read_split(data, "validation")[:100]:
        tokens, acts = acts_after_each_token(policy, row)
        for name, entry in unwrapped(policy).vocabulary.acts.items():
            if (placeholder := name.partition("=")[2]).isupper() and placeholder in tokens[3:] and acts[0, entry]:
                at = tokens.index(placeholder)
                drops.append((acts[max(at - 3, 0), entry], acts[at, entry]))
    before, after = torch.tensor(drops).mean(0)
    assert before > 0.6 > 0.2 > after


def test_the_backward_model_scores_the_output_reversed():
    policy = built(model="sc-lstm", right_to_left=True)
    encoding, turned = policy.encode(ACTS[:2]), built(model="sc-lstm")
    unwrapped(turned).model.load_state_dict(unwrapped(policy).model.right_to_left.state_dict())
    found = encoding.right_to_left_scores(policy.targets(ACTS[:2], ["cat has old food", "red food"])).log_probs
    expected = turned.targets(ACTS[:2], ["food old has cat", "food red"])
    torch.testing.assert_close(found, turned.score(turned.encode(ACTS[:2]), expected, Sampling()).log_probs)


def test_the_alignment_loss_reaches_the_shared_decoder():
    policy = built(model="content-selection")
    targets = policy.targets(RECORDS[1:2], ["The bird flew. park"])
    assert targets.supported[0, 0].tolist() == [0, 0, 1, 1, 0, 1, 0]
    policy.encode(RECORDS[1:2]).supervised_losses(targets)["alignment"].backward()
    assert unwrapped(policy).model.decoder.cells[0].weight_hh.grad.norm() > 0
    assert unwrapped(policy).model.readout.weight.grad is None


def test_an_unaligned_word_of_the_reference_earns_nothing():
    rows = [Example("1", f"name: person{n}\nborn: town{n}", (f"person{n} of town{n} loved jazz",)) for n in range(40)]
    reward, row = load_reward("aligned_precision", Context(training_rows=lambda: rows)), rows[0]
    new = replace(row, source="name: Ada\nborn: Kent", references=("Ada of Kent played chess",))
    outputs = ["Ada Kent", "played chess", "Ada played", "Ada Ada", "London", ""]
    assert reward(outputs, [new] * 6).total.tolist() == [1, 0, 0.5, 0.5, 0, 0]
