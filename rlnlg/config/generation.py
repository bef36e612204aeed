"""The keys that say how a model is prompted, decoded and scored. A checkpoint remembers them."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from rlnlg.config.keys import Count, Keys, Needs, Off, Positive, PositiveCount, Scope, Share, split_on_commas

Turns = tuple[tuple[str, str], ...]
"""Messages of a conversation, each as its role and its text."""

FIELD = re.compile(r"\{([^\W\d][\w .-]*)\}")
"""A place in a prompt for a column. Other braces, such as JSON's, are text."""
USUAL_SAMPLES, MOST_SAMPLES = 8, 1024
INPUT_OF_MODEL = Scope.INPUT_FORMAT | Scope.NEEDS_MODEL
DECODING_OF_MODEL = Scope.DECODING | Scope.NEEDS_MODEL
FREE_SCORING = Scope.SCORING | Scope.RESUMABLE


def is_pretrained_generator(config: Any) -> bool:
    return config.encoder is None and config.task != "extract"


def _reads_a_language_model(config: Any) -> bool:
    names = " ".join([config.reward or "", config.select or "", *config.metrics])
    return bool(re.search("fluency|perplexity|dress", names))


PROMPTED = Needs(is_pretrained_generator, "only a pretrained generator reads a prompt")
NARROWED = Needs(is_pretrained_generator, "only a pretrained generator decodes in bf16")
TOKENS = Needs(
    lambda config: config.task != "extract",
    "an extractor reads every sentence and decodes no tokens; limit it with --sentences or --words",
)
SEARCH = Needs(
    lambda config: not config.overgenerate,
    "overgenerate reranks plain samples in place of searching; remove this key, or give --overgenerate 0",
)
RANKING = Needs(
    lambda config: config.beams > 1 or config.overgenerate, "greedy decoding does not use it; give --beams above 1"
)
LEXICAL = Needs(lambda config: config.lexical, "it needs a model that is trained with --lexical on")
FLUENCY = Needs(_reads_a_language_model, "only fluency and perplexity use it; name one in --reward or --metrics")


class Prompting(Keys):
    title: ClassVar[str] = "Task and prompt"

    task: Annotated[
        Literal["summarize", "extract", "simplify", "data-to-text", "translate", "refer", "text-to-text"],
        Scope.COMMON | Scope.INPUT_FORMAT,
    ] = "text-to-text"
    """the kind of generation, which sets the default prompt, reward, metrics and baseline"""
    prompt: Annotated[str, INPUT_OF_MODEL, PROMPTED, Off("")] = ""
    """text put before each source, or around it where it holds {source}; any other {field} is that column"""
    prompt_columns: Annotated[bool, INPUT_OF_MODEL, PROMPTED] = True
    """fill the prompt's other fields from each row's columns; off leaves them as text"""
    system_prompt: Annotated[str, INPUT_OF_MODEL, PROMPTED, Off("")] = ""
    """the system message, for each row that has none of its own"""
    chat_template: Annotated[bool, INPUT_OF_MODEL, PROMPTED] = True
    """prompt a decoder-only model through its tokeniser's chat template, if it has one"""
    language: Annotated[str, Scope.INPUT_FORMAT] = "en"
    """the outputs' language, as a code or an English name; it selects tokenisers, and ROUGE stems English only"""
    source_language: Annotated[str | None, Scope.INPUT_FORMAT] = None
    """the sources' language, for translation or a multilingual model such as mBART or NLLB"""

    def prompt_fields(self) -> list[str]:
        """The columns that the prompt names, apart from the source."""
        names = FIELD.findall(self.prompt) if self.prompt_columns else []
        return [name for name in dict.fromkeys(names) if name != "source"]

    def main_field(self) -> str:
        """The field that is cut where a prompt is too long: the source, or else the last one."""
        return "source" if "{source}" in self.prompt else ["source", *self.prompt_fields()][-1]

    def prompt_around(self) -> tuple[str, str]:
        """The prompt's text before its main field, and after it."""
        before, slot, after = self.prompt.partition(f"{{{self.main_field()}}}")
        needs_space = not slot and before[-1:].strip()
        return (before + " " if needs_space else before), after

    def with_system(self, earlier: Turns) -> Turns:
        """A row's earlier messages, after the system prompt unless the row has its own."""
        if not self.system_prompt or any(role == "system" for role, _ in earlier):
            return earlier
        return ("system", self.system_prompt), *earlier


class Decoding(Keys):
    title: ClassVar[str] = "Decoding"

    max_source_tokens: Annotated[int, Field(ge=2), DECODING_OF_MODEL, TOKENS] = 512
    """the most tokens of a source that are read"""
    max_output_tokens: Annotated[PositiveCount, DECODING_OF_MODEL, TOKENS] = 128
    """the most tokens of an output; a longer one is cut off"""
    min_output_tokens: Annotated[Count, DECODING_OF_MODEL, TOKENS, Off(0)] = 0
    """the fewest tokens before an output may end"""
    beams: Annotated[PositiveCount, DECODING_OF_MODEL, TOKENS, SEARCH, Off(1)] = 1
    """beam width outside training; 1 is greedy"""
    length_penalty: Annotated[float, DECODING_OF_MODEL, TOKENS, RANKING] = 1.0
    """a beam's log-probability is divided by its length to this power"""
    block_trigrams: Annotated[bool, Scope.DECODING, SEARCH, Off(False)] = False
    """never repeat a token trigram, outside training; in an extract, never a word trigram of another sentence"""
    eval_precision: Annotated[Literal["fp32", "bf16"], DECODING_OF_MODEL | Scope.RESUMABLE, NARROWED, Off("fp32")] = (
        "fp32"
    )
    """precision of decoding outside training; bf16 is faster where the hardware has it, and may differ at near ties"""
    lexical_weight: Annotated[Share, Scope.NEEDS_MODEL, SEARCH, LEXICAL, Off(0)] = 0.1
    """share of DRESS-LS's lexical model in the next-token probabilities, outside training"""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_output_tokens > self.max_output_tokens:
            raise ValueError("min_output_tokens is above max_output_tokens")
        return self


class Scoring(Keys):
    title: ClassVar[str] = "Scoring"

    metrics: Annotated[tuple[str, ...], Field(min_length=1), FREE_SCORING | Scope.CODE | Scope.REDACTED] = ("rouge",)
    """comma-separated metrics, the primary one first"""
    lm: Annotated[str | None, FREE_SCORING | Scope.PATH | Scope.REDACTED, FLUENCY] = None
    """the language model of fluency and perplexity: an ARPA or KenLM file, or a causal model; by default, 3-grams of
    the training text"""
    reward_concurrency: Annotated[PositiveCount, FREE_SCORING] = 8
    """calls of an async reward in progress at once"""
    reward_timeout: Annotated[Positive, FREE_SCORING] = 60.0
    """seconds for one call of an async reward"""
    reward_retries: Annotated[Count, FREE_SCORING] = 2
    """further tries after a call of an async reward fails or times out"""


class DataToText(Keys):
    title: ClassVar[str] = "Data-to-text"

    delexicalise: Annotated[tuple[str, ...], INPUT_OF_MODEL] = ()
    """comma-separated slots, or all, whose values the model reads and writes as placeholders"""
    overgenerate: Annotated[Count, Scope.NEEDS_MODEL] = 0
    """samples to rerank with the greedy output, by slot errors and then likelihood"""
    plan: Annotated[bool, INPUT_OF_MODEL] = False
    """order a record's triples into sentences, or take a row's own plan, and write a sentence at a time"""
    referrer: Annotated[str | None, INPUT_OF_MODEL | Scope.PATH | Scope.RESUMABLE] = None
    """a run of the refer task, which rewrites the names in finished outputs as referring expressions"""


class Extraction(Keys):
    title: ClassVar[str] = "Extraction"

    sentences: Annotated[PositiveCount | None, Scope.DECODING] = None
    """sentences in an extract; 3 unless there is a word budget"""
    words: Annotated[PositiveCount | None, Scope.DECODING] = None
    """the most words in an extract"""
    sentence_breaks: Literal["auto", "lines", "prose"] = "auto"
    """whether a document has a sentence a line, or is prose to be split"""


class Generation(Extraction, DataToText, Scoring, Decoding, Prompting):
    """How a model is prompted, decoded and scored."""

    @field_validator("metrics", "delexicalise", mode="before")
    @classmethod
    def _split_on_commas(cls, value: Any) -> Any:
        return split_on_commas(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_data_to_text(self) -> Self:
        for key in DataToText.model_fields:
            if getattr(self, key) and self.task != "data-to-text":
                raise ValueError(f"{key}: it needs --task data-to-text")
        return self


class Drawing(Keys):
    """Sampling in place of searching, outside training. A checkpoint does not remember it."""

    title: ClassVar[str] = "Sampling"

    samples: Annotated[int, Field(ge=1, le=MOST_SAMPLES)] | None = None
    """outputs to sample for each source (default with --pick: 8)"""
    temperature: Positive = 1.0
    """temperature of sampling (default: 1)"""
    pick: Any = None
    """keep one sample of each source: the best under this reward, or with mbr the one most like the others"""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """random seed of sampling (default: 0)"""

    @property
    def count(self) -> int:
        return self.samples or (1 if self.pick is None else USUAL_SAMPLES)
