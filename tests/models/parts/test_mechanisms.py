"""For each mechanism, a made-up task that a small model solves with it, and does not solve without it."""

import random
from dataclasses import replace

import pytest
import torch

import rlnlg
from rlnlg.data.example import Example
from rlnlg.data.splits import Splits
from rlnlg.models.factory import create_policy
from rlnlg.models.location import ModelLocation
from tests.architectures import config_of

WORDS = [f"w{number}" for number in range(24)]
BATCH, TESTED = 32, 100
UNSOLVED, SOLVED = 0.5, 0.85


def reverse(draw, is_test):
    """More words than one small vector can hold."""
    words = draw.choices(WORDS, k=5)
    return " ".join(words), " ".join(reversed(words))


def name_the_stranger(draw, is_test):
    """No name of the test is in the training rows."""
    names = [f"{'new' if is_test else 'old'}{number}" for number in draw.sample(range(200), 2)]
    return f"{names[0]} met {names[1]}", f"{names[1]} was met"


def follow_two_edges(draw, is_test):
    """Three chains in shuffled triples. Only the edges tell where the marked one ends."""
    names = ["start", *draw.sample(WORDS, 8)]
    triples = [f"{names[first + hop]} | to | {names[first + hop + 1]}" for first in (0, 3, 6) for hop in (0, 1)]
    return "\n".join(draw.sample(triples, len(triples))), names[2]


def say_the_fact(draw, is_test):
    """Only the facts tell which of the source's words matters."""
    words = draw.sample(WORDS, 4)
    return " ".join(words), (chosen := draw.choice(words)), {"facts": [chosen]}


def answer_across_chunks(draw, is_test):
    """The second chunk says which word of the first one to copy. The decoder starts from the first alone."""
    words, place = draw.sample(WORDS, 3), draw.randrange(3)
    return " ".join(words) + "\n" + " ".join([f"key{place}"] * 3), words[place]


def name_the_marked(draw, is_test):
    """The marked word lies between many like it."""
    before, [marked], after = (draw.choices(WORDS, k=count) for count in (6, 1, 6))
    return " ".join([*before, f"[[{marked}]]", *after]), marked


def keep_the_place(draw, is_test):
    """Words recur, so the last one written does not tell the place. A tiny decoder cannot count them."""
    text = " ".join(draw.choices(WORDS[:4], k=10))
    return text, text


def end_as_it_began(draw, is_test):
    """The decoder cannot look at the source, and its state forgets the word over ten others."""
    word = draw.choice(WORDS)
    return word, " ".join([word, *(f"step{number}" for number in range(10)), word])


def look_up_the_last(draw, is_test):
    """The last word says which earlier one matters. A tiny decoder cannot carry that to its attention."""
    values, key = draw.choices(range(6), k=8), draw.randrange(8)
    return " ".join([*(f"k{place}v{value}" for place, value in enumerate(values)), f"key{key}"]), WORDS[values[key]]


def find_the_most_cited(draw, is_test):
    """Each sentence has a name, cites one, and has a topic. No topic is commoner, so only the citations rank them."""
    names, topics = draw.sample(range(12), 8), draw.sample(WORDS, 4)
    sentences = [f"name{name} cites{names[0 if place else 1]} {topics[place // 2]}" for place, name in enumerate(names)]
    return "\n".join(draw.sample(sentences, len(sentences))), topics[0]


def accuracy(task, steps, **settings):
    draw = random.Random(0)

    def rows(count, is_test):
        made = (task(draw, is_test) for _ in range(count))
        return [Example(str(row), source, (text,), *columns) for row, (source, text, *columns) in enumerate(made)]

    config = config_of(embedding_size=32, hidden_size=32, max_output_tokens=12, dropout_rate=0, **settings)
    train, test = rows(steps * BATCH, False), rows(TESTED, True)
    policy = create_policy(config, ModelLocation.find(config.model), Splits(train[:1000], [], [], ()), None).policy
    optimiser = torch.optim.Adam(policy.trainable().values(), 1e-2, fused=True)
    torch.manual_seed(0)
    for step in range(steps):
        batch = train[step * BATCH : (step + 1) * BATCH]
        targets = policy.targets(batch, [row.references[0] for row in batch])
        policy.supervised_loss(policy.encode(batch, dropout=True), targets, step).backward()
        optimiser.step()
        optimiser.zero_grad()
    outputs = policy.generate([replace(row, references=()) for row in test])
    return sum(output == row.references[0] for output, row in zip(outputs, test, strict=True)) / TESTED


@pytest.mark.slow(but=["copying", "facts", "mention"])
@pytest.mark.parametrize(
    ("task", "steps", "system", "ablation"),
    [
        (reverse, 200, {"model": "seq2seq", "attention": "bilinear"}, {"attention": "none"}),
        (name_the_stranger, 60, {"model": "seq2seq", "copying": True}, {"copying": False, "writes_unknown": True}),
        (say_the_fact, 40, {"model": "ftsum"}, {"facts": "none"}),
        (answer_across_chunks, 80, {"model": "dca", "encoder_agents": 2, "layers": 2}, {"messages": False}),
        (name_the_marked, 24, {"model": "neuralreg"}, {"mention": False, "facts": "none"}),
        (keep_the_place, 180, {"model": "pointer-generator", "decoder_size": 4}, {"coverage": False}),
        (
            end_as_it_began,
            100,
            {"model": "seq2seq", "attention": "none", "intra_decoder": True},
            {"intra_decoder": False},
        ),
        (
            look_up_the_last,
            240,
            {"model": "selective", "bidirectional": False, "decoder_size": 1},
            {"selective_gate": False},
        ),
        (find_the_most_cited, 160, {"model": "hierarchical"}, {"sentence_attention": "softmax"}),
    ],
    ids=["attention", "copying", "facts", "messages", "mention", "coverage", "intra-decoder", "gate", "pagerank"],
)
def test_a_system_solves_its_task_and_its_ablation_does_not(task, steps, system, ablation):
    assert accuracy(task, steps, **system | ablation) < UNSOLVED < SOLVED < accuracy(task, steps, **system)


@pytest.mark.slow(but=["gtr", "none"])
@pytest.mark.parametrize("graph", ["gtr", "state", "ggnn", "gat", "gin", "none"])
def test_a_graph_encoder_follows_edges_that_a_sequence_encoder_cannot(graph):
    found = accuracy(follow_two_edges, 40, model="dual-graph", graph=graph, coverage=False)
    assert found < UNSOLVED if graph == "none" else found > SOLVED


@pytest.mark.slow
def test_rl_on_aligned_words_drops_what_the_record_lacks_and_rl_on_overlap_does_not(tmp_path):
    draw = random.Random(0)
    facts = [(draw.choice(WORDS[:12]), draw.choice(WORDS[12:])) for _ in range(500 + TESTED)]
    sources = [f"name[{name}], food[{food}]" for name, food in facts]
    sound = [" ".join(pair) for pair in facts]
    loose = [text + " nearby" if draw.random() < 0.75 else text for text in sound]
    rows = [{"source": source, "references": [text]} for source, text in zip(sources, loose, strict=True)]
    splits = {"data": rows[TESTED:], "validation": rows[:4], "test": rows[:4]}
    common = {**splits, "max_output_tokens": 6, "eval_every": 0, "metrics": "bleu", "batch_size": BATCH}
    sizes = {"embedding_size": 32, "hidden_size": 32, "copying": True}
    rlnlg.train(model="content-selection", **sizes, **common, steps=50, lr=1e-2, out=tmp_path / "mle")

    def share_of_sound(reward):
        out = tmp_path / reward
        rlnlg.train(model=tmp_path / "mle", reward=reward, keep="none", **common, steps=20, lr=3e-3, out=out)
        return sum(map(str.__eq__, rlnlg.load(out)(sources[:TESTED]), sound[:TESTED], strict=True)) / TESTED

    assert share_of_sound("rouge1") < UNSOLVED < SOLVED < share_of_sound("aligned_precision")
