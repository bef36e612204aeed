"""Tiny models built from parts."""

import torch

from rlnlg.config import Config, resolve
from rlnlg.config.parts import ARCHITECTURES
from rlnlg.data.aligner import Aligner
from rlnlg.data.example import Example
from rlnlg.models.parts.model import Seq2Seq
from rlnlg.models.parts.policy import LossSchedule, PartsPolicy
from rlnlg.models.parts.sources import record_in
from rlnlg.models.parts.vocabulary import Vocabulary
from rlnlg.models.policy import unwrapped
from rlnlg.models.structured.linearise import linearised_example
from rlnlg.models.structured.policy import wrap_for_task

ROWS = [
    Example(
        "a",
        "The cat sat on a mat. A dog ran in the park. It was red.",
        ("The cat sat. It was red.",),
        {"facts": ["cat sat", "dog ran"]},
    ),
    Example("b", "A bird flew.", ("A bird flew",), {"facts": []}),
    Example(
        "c",
        "Zed swam in the lake. The bird was old.",
        ("Zed swam. A dog ran.",),
        {"facts": [["Zed", "swam in", "lake"]]},
    ),
    Example("d", "Park", ("It was old.",), {"facts": "a mat ||| the lake"}),
]
RECORDS = [
    Example(
        "a",
        "cat | sat on | red_mat\nred_mat | in | park\npark | has | cat\ndog | ran | lake",
        ("The cat sat. A dog ran.",),
    ),
    Example("b", "bird | flew | park", ("The bird flew to the park",)),
    Example("c", "Zed | swam | lake\nZed | is | old", ("Zed swam. It was old.",)),
    Example("d", "dog | is | old", ("It was old.",)),
]
ACTS = [
    Example("a", "inform(name=cat;food=old;kids=no)", ("cat has old food. No kids.",)),
    Example("b", "?confirm(food=red)", ("red food?",)),
    Example("c", "inform(name=Zed;kids=yes)", ("Zed is for kids. It is.",)),
    Example("d", "goodbye()", ("No more.",)),
]
MENTIONS = [
    Example("a", "[[Red_Cat]] sat on a mat. Red_Cat ran.", ("The red cat",)),
    Example("b", "Red_Cat sat on a mat. [[Red_Cat]] ran.", ("It",)),
    Example("c", "A dog ran to [[Zed]]", ("old Zed",)),
    Example("d", "[[Park]]", ("the park",)),
]
SIZES = {"embedding_size": 16, "hidden_size": 16, "max_output_tokens": 30}
EVERYTHING = {
    "intra_temporal": True,
    "intra_decoder": True,
    "selective_gate": True,
    "lexical": True,
    "cohesion_weight": 0.1,
}
COMBINATIONS = {
    **{name: {"model": name} for name in ARCHITECTURES},
    "no attention": {"model": "seq2seq", "attention": "none", "encoder": "rnn", "decoder": "rnn"},
    "convolutional": {"model": "seq2seq", "encoder": "convolutional", "layers": 2, "vocabulary": "subword"},
    "transformer": {"model": "pointer-generator", "encoder": "transformer", "attention": "bilinear"},
    "characters": {"model": "seq2seq", "vocabulary": "character", "layers": 2, "decoder_layers": 2},
    "everything": {"model": "pointer-generator", "hierarchy": "convolutional", "facts": "concatenate", **EVERYTHING},
    "gat": {"model": "dual-graph", "graph": "gat", "vocabulary": "subword"},
    "gin": {"model": "dual-graph", "graph": "gin", "encoder": "transformer"},
    "reranked": {"model": "sc-lstm", "right_to_left": True, "encoder": "gru", "attention": "additive"},
}


def rows_for(settings):
    config = config_of(**settings)
    return ACTS if config.decoder == "sc-lstm" else {"data-to-text": RECORDS, "refer": MENTIONS}.get(config.task, ROWS)


def config_of(**settings):
    return resolve(Config, [{"data": "", **SIZES, **settings}], "mle")


def built(**settings):
    """In float64. Every word of the rows is known but Zed."""
    config = config_of(**settings)
    rows = [linearised_example(row, config) for row in rows_for(settings)]
    texts = [text.replace("Zed", "") for row in rows for text in (row.source, *row.references)]
    vocabulary = Vocabulary.fit(config.parts, texts * 2)
    vocabulary = vocabulary.with_acts(map(record_in, rows)) if config.decoder == "sc-lstm" else vocabulary
    aligner = Aligner([(record_in(row), row.references[0]) for row in rows]) if config.content_selection else None
    torch.manual_seed(0)
    schedule = LossSchedule(config.scheduled_sampling, config.sampling_ramp, config.coverage_from)
    model = Seq2Seq(config.parts, vocabulary).double()
    if config.scaled:  # an untrained model is then too sure of its last token ever to end
        torch.nn.init.constant_(model.norm.weight, 0.3)
    return wrap_for_task(PartsPolicy(model, config.generation, aligner, schedule), config)


@torch.no_grad()
def forced_steps(policy, example, text=None):
    """The decoder's steps over a text, and the memory that it read."""
    model, memory = unwrapped(policy).model, policy.encode([example]).memory
    state, ids = model.decoder.start(memory), policy.targets([example], [text or example.references[0]]).ids[0, 0]
    return [model.step(token[None], state, memory) for token in ids[:-1]], memory
