"""What `--task` stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

ROUGE = ("rouge1", "rouge2", "rougeL", "rougeLsum")
JUDGES_KEPT = "meaning,grammar"
OVERLAP_ALONE = "0.5*bleu + 0.5*chrf"
"""A reward that suits any language."""
DIAGNOSTICS = ("length_ratio", "repetition")
# An extract has a bounded length, and no sentence twice, so there is nothing for the guard to stop.
EXTRACTION = {
    "model": "sentence-transformers/all-MiniLM-L6-v2",
    "guard": False,
    "eval_every": 125,
    "schedule": "cosine",
}


@dataclass(frozen=True)
class Tolerance:
    """How far a system may be from the references, or from the first system, before it is flagged."""

    length: tuple[float, float] = (0.4, 2.5)
    """The least and the most length, as multiples of the references'."""
    repetition: float = 3.0
    """Percentage points of repeated trigrams, over twice the references' share."""
    duplicates: float = 20.0
    """Percentage points of outputs that equal another source's, over the references' share."""
    cut_off: float = 10.0
    """The percentage of outputs that the length limit may end."""
    drop: float = 0.25
    """The share of another metric that a gain in the primary one may cost."""
    meaning: float = 2.0
    """This and the next two are the points by which that judge may find a system worse."""
    unsupported: float = 2.0
    grammar: float = 3.0
    rewording: float = 0.0
    """Further points of meaning that a system may lose, as long as `unsupported` keeps within its margin."""


@dataclass(frozen=True)
class Task:
    """A kind of generation, with its defaults and the way its systems are compared."""

    baselines: tuple[str, ...]
    """The systems that join every comparison, the trivial one first."""
    generation: Mapping[str, Any]
    """Defaults for prompting, decoding and scoring. The first metric is the primary one."""
    mle: Mapping[str, Any] = field(default_factory=dict)
    rl: Mapping[str, Any] = field(default_factory=dict)
    judged_reward: str = ""
    """The default reward of a run that keeps `meaning`, and so has its judge, if that differs from the one in `rl`."""
    tolerance: Tolerance = Tolerance()
    judges: tuple[str, ...] = ()
    """The judges that join a comparison by default. With `omitted`, an output must say all that its source does."""
    can_alter_meaning: bool = True
    instruction: str = ""
    """The default prompt of a decoder-only model. It suits an instruct model, and a base model can continue it."""


TASKS = {
    "text-to-text": Task(
        baselines=("copy",),
        generation={"metrics": ("rouge", *ROUGE, "bleu", *DIAGNOSTICS)},
        rl={"agent": "grpo", "reward": "rouge"},
    ),
    "summarize": Task(
        baselines=("lead-3",),
        generation={
            "prompt": "summarize: ",
            "max_output_tokens": 160,
            "metrics": ("rouge", *ROUGE, "bleu", *DIAGNOSTICS),
        },
        # Greedy summaries repeat a little under MLE, which would make the guard throw the whole stage away.
        mle={"batch_size": 8, "batch_tokens": 3072, "schedule": "cosine", "eval_rows": 200, "guard": False},
        rl={
            "reward": "rouge",
            "keep": JUDGES_KEPT,
            "batch_size": 4,
            "batch_tokens": 8192,
            "temperature": 0.7,
            "reward_spread": 0.04,
            "kl": 0.001,
            "eval_rows": 200,
        },
        tolerance=Tolerance(length=(0.5, 2.0), drop=0.2),
        judges=("meaning", "grammar"),
        instruction="Summarize this text briefly.\n\nText: {source}\n\nSummary:",
    ),
    "extract": Task(
        can_alter_meaning=False,
        baselines=("lead-3", "oracle"),
        generation={"block_trigrams": True, "metrics": ("rouge", *ROUGE, "bleu", *DIAGNOSTICS)},
        mle={**EXTRACTION, "steps": 1000, "lr": 1e-3},
        rl={
            **EXTRACTION,
            "reward": "rouge",
            "selector": True,
            "steps": 750,
            "decay_steps": 750,
            "average": True,
            "lr": 8e-4,
            "batch_size": 32,
            "samples": 16,
            "temperature": 0.4,
            "reward_spread": 0.04,
            "kl": 0.004,
        },
    ),
    "simplify": Task(
        baselines=("copy",),
        generation={
            "prompt": "Simplify: ",
            "metrics": ("sari", "sari_add", "sari_keep", "sari_delete", "bleu", *DIAGNOSTICS),
        },
        mle={"lr": 1e-3, "schedule": "cosine"},
        rl={
            "agent": "grpo",
            "reward": "0.8*sari + 0.2*bleu",  # SARI alone pays for guessing at new words, as a wrong one costs little
            "keep": JUDGES_KEPT,
            "lr": 3e-4,
            "schedule": "cosine",
            "batch_tokens": 10240,
        },
        # Simplifying means rewording and dropping details, which cost meaning even where all that is said is true.
        tolerance=Tolerance(length=(0.6, 1.5), repetition=2.0, meaning=3.0, rewording=7.0),
        instruction="Rewrite this text in simpler words. Keep its meaning.\n\nText: {source}\n\nSimpler text:",
        judges=("meaning", "unsupported", "omitted", "grammar"),
    ),
    "data-to-text": Task(
        baselines=("copy",),
        generation={"prompt": "Describe: ", "metrics": ("bleu", "chrf", "entity_coverage", "parent", *DIAGNOSTICS)},
        mle={"batch_size": 16, "lr": 1e-3, "schedule": "cosine"},
        rl={
            "reward": "bleu + entity_coverage",
            "reward_spread": 0.2,
            "keep": JUDGES_KEPT,
            "samples": 6,
            "temperature": 0.7,  # hotter samples fail in ways that greedy outputs do not
            "order": "random",  # clipping would underweight a batch of long records, which have the most errors
            "batch_tokens": 10240,
        },
        # Coverage pays as much for an entity in the wrong role, or in a clause that repeats another.
        judged_reward="bleu + 0.5*meaning",
        tolerance=Tolerance(length=(0.6, 1.5), duplicates=50.0, drop=0.2, meaning=3.0),
        instruction="Describe all of this data in plain prose.\n\nData: {source}\n\nDescription:",
        judges=("meaning", "unsupported", "omitted", "grammar"),
    ),
    "translate": Task(
        baselines=("copy",),
        generation={"max_output_tokens": 256, "metrics": ("bleu", "chrf", *DIAGNOSTICS)},
        rl={"reward": OVERLAP_ALONE},
        tolerance=Tolerance(length=(0.7, 1.4)),
        can_alter_meaning=False,
    ),
    "refer": Task(
        baselines=("names",),
        generation={"prompt": "Refer: ", "max_output_tokens": 32, "metrics": ("accuracy", "chrf")},
        rl={"reward": "accuracy", "reward_spread": 0.4},
        can_alter_meaning=False,
        instruction="Write the words that refer to the marked entity.\n\nText: {source}\n\nWords:",
    ),
}
