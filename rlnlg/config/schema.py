"""Every key of a stage, in sections. A key is also a flag and a keyword argument; its docstring is its help."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from rlnlg.config.generation import Generation, is_pretrained_generator
from rlnlg.config.keys import (
    Count,
    Keys,
    Needs,
    NeedsAgent,
    Off,
    Positive,
    PositiveCount,
    Scope,
    Share,
    Weight,
    split_on_commas,
)
from rlnlg.config.parts import BUILT, COPIED_WORDS, COVERAGE, CROSS_ENTROPY, DROPOUT, MLE, Parts

DATA = Scope.SPLIT | Scope.PATH
FREE_PER_STAGE = Scope.PER_STAGE | Scope.RESUMABLE

FAST_PATH = Needs(is_pretrained_generator, "only a pretrained generator has a fast path")
LARGE_MODEL = Needs(is_pretrained_generator, "it is for a pretrained generator")
FAST = Needs(lambda config: config.fast, "it needs --fast on")
NO_BF16_CNN = Needs(
    lambda config: (config.model, config.precision) != ("refresh", "bf16"), "the refresh model trains in fp32"
)
EXTRACTOR = Needs(lambda config: config.task == "extract", "it needs --task extract")
SENTENCE_ENCODER = Needs(lambda config: config.model != "refresh", "--model must be a pretrained sentence encoder")
TUNED_ENCODER = Needs(lambda config: config.tune_encoder, "it needs --tune-encoder on")
KL_PENALTY = Needs(lambda config: config.kl, "it needs a --kl above 0 to start from")
GUARD = Needs(lambda config: config.guard, "it needs --guard on")
DECAY = Needs(
    lambda config: config.schedule != "constant",
    "the learning rate is constant; give --schedule linear, cosine or inverse-sqrt",
)
VALIDATION = Needs(lambda config: config.eval_every, "it needs validation; raise --eval-every above 0")
OPEN_DECODING = Needs(
    lambda config: config.beams == 1 and not (config.overgenerate or config.sentences or config.words),
    "it chooses what --beams, --overgenerate, --sentences or --words has already set",
)
SCHEDULED_SAMPLING = Needs(lambda config: config.scheduled_sampling, "it needs --scheduled-sampling")

ROLLOUTS = NeedsAgent(lambda agent, _: agent.stage == "rl", "it speeds up sampling, which only RL does")
ON_POLICY = NeedsAgent(
    lambda agent, _: agent.is_policy_gradient, "the refresh agent does not sample from the model; see --candidates"
)
BASELINE = NeedsAgent(
    lambda agent, config: agent.baseline == config.baseline, "only --agent reinforce has a choice of baseline"
)
CANDIDATES = NeedsAgent(lambda agent, _: "candidates" in agent.keys, "only --agent refresh uses it")
DPO = NeedsAgent(lambda agent, _: "dpo_beta" in agent.keys, "only --agent dpo uses it")
MRT = NeedsAgent(lambda agent, _: "mrt_alpha" in agent.keys, "only --agent mrt uses it")
REFERENCE_PREFIX = NeedsAgent(lambda agent, _: agent.reference_prefix, "only --agent mixer uses it")
SELECTABLE = NeedsAgent(
    lambda agent, config: agent.stage == "rl" or config.select != "reward", "the mle agent has no reward; name a metric"
)


class DataFiles(Keys):
    title: ClassVar[str] = "Data"

    data: Annotated[str, DATA | Scope.COMMON]
    """the rows: a file, a folder of train, validation and test files, or hf:NAME"""
    validation: Annotated[str | None, DATA] = None
    """a file of validation rows that is kept apart from the data"""
    test: Annotated[str | None, DATA | Scope.RESUMABLE] = None
    """a file of test rows that is kept apart from the data"""


class Columns(Keys):
    """Which columns of the data to read. They may change on resuming, as the rows count by their content."""

    title: ClassVar[str] = "Columns"

    source_column: Annotated[Annotated[str, Field(coerce_numbers_to_str=True)] | None, Scope.RESUMABLE] = None
    """the source's column: a name, a nested field as a.b, or a number from 1; several, with commas, are joined"""
    reference_column: Annotated[tuple[str, ...], Scope.RESUMABLE] = ()
    """comma-separated columns that hold references"""
    reference_list: Annotated[Literal["several", "sentences"] | None, Scope.RESUMABLE] = None
    """whether a list in a column of references is several references, or the sentences of one"""

    @field_validator("reference_column", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        return split_on_commas(str(value)) if isinstance(value, str | int) else value


class StartingModel(Keys):
    title: ClassVar[str] = "Model"

    model: Annotated[str, Scope.COMMON | Scope.PATH] = "google/flan-t5-small"
    """the model to start from: a hub name, a folder, an earlier run, or an architecture such as pointer-generator"""
    lora: Annotated[Count, Scope.COMMON | Scope.PER_STAGE] = 0
    """rank of LoRA adapters; 0 trains every weight"""
    precision: Annotated[Literal["auto", "fp32", "bf16", "fp64"], NO_BF16_CNN] = "auto"
    """precision of training's matrix products; auto is bf16 where the hardware makes that faster"""
    fast: Annotated[bool, Scope.RESUMABLE, FAST_PATH, Off(False)] = True
    """use the fast path where the model has one"""
    compile: Annotated[bool, Scope.RESUMABLE, FAST_PATH, FAST, ROLLOUTS, Off(False)] = False
    """sample with a decode step built by torch.compile"""
    shard: Annotated[bool, Scope.RESUMABLE, LARGE_MODEL, Off(False)] = False
    """divide the trained weights, their gradients and the optimiser's state between the workers"""
    activation_checkpointing: Annotated[bool, FREE_PER_STAGE, LARGE_MODEL, Off(False)] = False
    """run each layer again in the backward pass, in place of keeping its activations"""
    dropout: Annotated[bool, MLE, Off(False)] = True
    """use the model's own dropout in MLE; RL never uses any"""

    @field_validator("precision", mode="before")
    @classmethod
    def _refuse_fp16(cls, value: Any) -> Any:
        if value in ("fp16", "float16", "half"):
            raise ValueError("fp16 overflows in T5 and its relatives; use bf16")
        return value


class Reinforcement(Keys):
    title: ClassVar[str] = "Agent and reward"

    agent: Annotated[str, Field(min_length=1), Scope.COMMON | Scope.RL_ONLY | Scope.CODE] = "mle"
    """the training algorithm: mle, rloo, grpo, ppo, nlpo, dpo, mrt, best-of-n, scst, reinforce, mixer, refresh, or your
    own as FILE.py:NAME"""
    reward: Annotated[
        Annotated[str, Field(min_length=1)] | None, Scope.COMMON | Scope.RL_ONLY | Scope.CODE | Scope.REDACTED
    ] = None
    """what RL maximises: a built-in, FILE.py:NAME, MODULE:NAME, a mix such as 0.7*rougeL+0.3*my.py:brevity, or a|b to
    alternate"""
    keep: Annotated[str, Scope.RL_ONLY | Scope.CODE | Scope.REDACTED, ON_POLICY, Off("none")] = "none"
    """comma-separated rewards that RL may not make worse than at its start, or than a level, as in meaning>=80"""
    samples: Annotated[PositiveCount, Scope.RL_ONLY, ON_POLICY] = 8
    """outputs drawn for each source"""
    temperature: Annotated[Positive, Scope.RL_ONLY, ON_POLICY] = 1.0
    """temperature of sampling, and of the log-probabilities that are reinforced"""
    epochs: Annotated[PositiveCount | None, Scope.RL_ONLY, ON_POLICY] = None
    """updates on each batch of samples; 4 for ppo and nlpo, and otherwise 1 unless your own algorithm has more"""
    reward_spread: Annotated[Weight, Scope.RL_ONLY] = 0.06
    """rescale the reward so that a source's samples differ by this standard deviation; 0 keeps its own units"""
    kl: Annotated[Weight, Scope.RL_ONLY] = 0.005
    """KL penalty: rescaled reward lost for each nat of divergence from the starting model"""
    kl_target: Annotated[Weight, Scope.RL_ONLY, ON_POLICY, KL_PENALTY, Off(0)] = 0.0
    """nats a token that the KL penalty adapts itself to hold; 0 leaves it fixed; 0.2 for ppo and nlpo"""
    entropy: Annotated[Weight, Scope.RL_ONLY] = 0.0
    """entropy bonus: rescaled reward gained for each nat"""
    mle_weight: Annotated[Share, Scope.RL_ONLY] = 0.0
    """share of cross-entropy in the RL loss"""
    intermediate: Annotated[bool, Scope.RL_ONLY] = False
    """credit each sentence with what it and the later ones add to the reward, in place of the whole reward"""
    guard: Annotated[bool, Scope.PER_STAGE] = True
    """never reinforce repeated, empty or runaway samples, nor keep a degenerate checkpoint as best"""
    guard_length: Annotated[Positive, Scope.PER_STAGE, GUARD] = 1.5
    """an output runs away at this many times the length of the corpus's longest texts"""
    baseline: Annotated[Literal["average", "learned"], Scope.RL_ONLY, BASELINE] = "average"
    """what the reinforce agent subtracts from the reward"""
    dpo_beta: Annotated[Positive, Scope.RL_ONLY, DPO] = 0.1
    """how strongly the dpo agent is held to the starting model"""
    mrt_alpha: Annotated[Positive, Scope.RL_ONLY, MRT] = 0.005
    """the power to which the mrt agent raises its samples' probabilities"""
    candidates: Annotated[PositiveCount, Scope.RL_ONLY, CANDIDATES] = 15
    """best extracts of a document that the refresh agent draws from"""
    mixer_tokens: Annotated[Count, Scope.RL_ONLY, REFERENCE_PREFIX] = 24
    """tokens of the reference that the mixer agent's outputs begin with at first"""
    mixer_shift: Annotated[PositiveCount, Scope.RL_ONLY, REFERENCE_PREFIX] = 3
    """tokens by which the mixer agent shortens that prefix each time"""
    mixer_every: Annotated[PositiveCount, Scope.RL_ONLY, REFERENCE_PREFIX] = 20
    """steps after which the mixer agent shortens its prefix"""

    @field_validator("keep", mode="before")
    @classmethod
    def _join_constraints(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


class Optimisation(Keys):
    title: ClassVar[str] = "Optimisation"

    steps: Annotated[Count, Scope.COMMON | FREE_PER_STAGE] = 300
    """batches to train on"""
    patience: Annotated[Count, FREE_PER_STAGE, VALIDATION, Off(0)] = 0
    """stop after this many validations in a row with no new best; 0 is never, which giving steps also means"""
    minutes: Annotated[Positive | None, Scope.RESUMABLE] = None
    """save and stop after this long, if the steps have not run out"""
    batch_size: Annotated[PositiveCount, Scope.PER_STAGE] = 32
    """sources in a batch"""
    batch_tokens: Annotated[Count, FREE_PER_STAGE] = 6144
    """source and output tokens in a micro-batch, which bounds memory; 0, the default with a GPU, fits its memory"""
    sized_for: Annotated[Literal["auto", "cpu", "gpu"], Scope.RESUMABLE, LARGE_MODEL] = "auto"
    """the device that the default batch size and steps suit; auto is a GPU if there is one"""
    order: Annotated[Literal["length", "random", "file"], Scope.PER_STAGE] = "length"
    """batch sources of similar length, at random, or in file order"""
    lr: Annotated[Weight, Scope.COMMON | Scope.PER_STAGE] = 3e-4
    """peak learning rate of AdamW"""
    warmup: Annotated[Count, Scope.PER_STAGE] = 10
    """steps over which the learning rate rises"""
    schedule: Annotated[Literal["constant", "linear", "cosine", "inverse-sqrt"], Scope.PER_STAGE] = "constant"
    """how the learning rate changes after warm-up"""
    decay_steps: Annotated[PositiveCount, Scope.PER_STAGE, DECAY] = 1000
    """the step at which linear and cosine reach a tenth of the peak rate, and inverse-sqrt starts to fall"""
    momentum: Annotated[float, Field(ge=0, lt=1), Scope.PER_STAGE] = 0.9
    """AdamW's first beta; with less, the policy follows a constraint's weight sooner"""
    clip: Annotated[Positive, Scope.PER_STAGE] = 1.0
    """largest gradient norm"""
    weight_decay: Annotated[Weight, Scope.PER_STAGE] = 0.0
    """weight decay of AdamW"""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """random seed of batches, sampling, dropout and new weights"""


class Checkpointing(Keys):
    title: ClassVar[str] = "Validation and saving"

    select: Annotated[str | None, Scope.PER_STAGE | Scope.CODE | Scope.REDACTED, SELECTABLE] = None
    """validation metric that picks the best checkpoint; if unset, the primary one, or a reward that you chose"""
    eval_every: Annotated[Count, FREE_PER_STAGE] = 50
    """steps between validations; 0 is never"""
    average: Annotated[bool, Scope.PER_STAGE, VALIDATION, Off(False)] = False
    """validate a running average of the weights, and keep that as the best checkpoint"""
    eval_rows: PositiveCount = 500
    """the most validation rows to decode"""
    save_every: Annotated[Count, FREE_PER_STAGE] = 0
    """steps between saves; 0 saves every five minutes"""
    report_to: Annotated[tuple[Literal["wandb", "mlflow"], ...], Scope.RESUMABLE] = ()
    """comma-separated trackers that also get each row of the log"""
    prune: Annotated[bool, Scope.RUN_ONLY | Scope.RESUMABLE] = True
    """when a run or a sweep ends, keep only the best checkpoint of each stage but the one that it stands for"""
    control: Annotated[bool, Scope.RUN_ONLY | Scope.RESUMABLE] = True
    """in a run, also set RL against the starting model, and against MLE continued for as long as RL trained"""
    tune_decoding: Annotated[bool, Scope.RUN_ONLY | Scope.RESUMABLE, VALIDATION, OPEN_DECODING, Off(False)] = True
    """in a run, choose each system's beams and length penalty, or an extractor's sentences, on validation"""

    @field_validator("report_to", mode="before")
    @classmethod
    def _split_trackers(cls, value: Any) -> Any:
        return [name for name in split_on_commas(value) if name != "none"] if isinstance(value, str) else value


class Placement(Keys):
    """Where the work is done. It changes no result beyond rounding and dropout masks."""

    title: ClassVar[str] = "Workers"

    workers: Annotated[PositiveCount, Scope.COMMON | Scope.RESUMABLE] = 1
    """processes under Ray that share each batch, with a GPU each where there are GPUs"""
    restarts: Annotated[Count, Scope.RESUMABLE] = 3
    """times that lost workers are started again"""
    wait_for: Annotated[Literal["cpus", "gpus"] | None, Scope.RESUMABLE] = None
    """wait up to half an hour for a cluster to free or add this resource, in place of refusing"""


class ExtractorArchitecture(Keys):
    title: ClassVar[str] = "Extractors"
    is_architectural: ClassVar[bool] = True

    surface_features: Annotated[bool, Scope.EXTRACTOR_SHAPE, EXTRACTOR] = True
    """a new extractor also reads each sentence's length, position and overlap with its document"""
    feed_labels: Annotated[bool, Scope.EXTRACTOR_SHAPE, EXTRACTOR, Off(False)] = False
    """a new extractor also reads its label for the sentence before"""
    selector: Annotated[bool, Scope.RL_ONLY, EXTRACTOR, ON_POLICY, Off(False)] = False
    """in RL, an extractor reads what it has chosen so far, and decides when to stop unless it is given a limit"""
    tune_encoder: Annotated[bool, Scope.PER_STAGE, EXTRACTOR, SENTENCE_ENCODER, Off(False)] = False
    """fine-tune an extractor's pretrained sentence encoder, in place of caching its vectors"""
    encoder_lr_factor: Annotated[Positive, Scope.PER_STAGE, EXTRACTOR, TUNED_ENCODER, Off(1.0)] = 0.03
    """a tuned sentence encoder's learning rate, as a multiple of lr; at the ranker's rate its vectors grow alike"""


class PartsTraining(Keys):
    title: ClassVar[str] = "Training a model built from parts"
    is_architectural: ClassVar[bool] = True

    scheduled_sampling: Annotated[Share, Scope.PER_STAGE, CROSS_ENTROPY, Off(0)] = 0.0
    """under cross-entropy, the chance that the decoder reads its own token in place of the reference's"""
    sampling_ramp: Annotated[Count, CROSS_ENTROPY, SCHEDULED_SAMPLING, Off(0)] = 0
    """steps over which scheduled sampling rises from 0"""
    coverage_from: Annotated[Count, MLE, COVERAGE, Off(0)] = 1000
    """steps of MLE before the coverage loss counts"""
    word_dropout: Annotated[Share, MLE, DROPOUT, BUILT, COPIED_WORDS, Off(0)] = 0.25
    """the mean share of a source's rarer words that MLE treats as unknown, so that the model learns to copy them"""
    label_smoothing: Annotated[Share, MLE, BUILT, Off(0)] = 0.0
    """the share of MLE's target that is spread over the vocabulary; it makes samples, and so RL, noisier"""


class Config(
    PartsTraining,
    Parts,
    ExtractorArchitecture,
    Placement,
    Checkpointing,
    Optimisation,
    Reinforcement,
    Generation,
    StartingModel,
    Columns,
    DataFiles,
):
    """One stage of training. Its sections are listed last first."""

    @model_validator(mode="after")
    def _check_extraction(self) -> Self:
        if self.task == "extract" and self.lora:
            raise ValueError("lora: an extractor has no adapters; see tune_encoder")
        if self.task == "extract" and self.precision == "fp64":
            raise ValueError("precision: an extractor trains in fp32 or bf16")
        if self.model == "refresh" and self.task != "extract":
            raise ValueError("model: refresh extracts sentences, so it needs --task extract")
        for key in ("sentences", "words"):
            if getattr(self, key) and self.task != "extract":
                raise ValueError(f"{key}: only --task extract has this limit; see max_output_tokens")
        return self

    @model_validator(mode="after")
    def _check_kind_of_model(self) -> Self:
        if self.encoder is None and self.scheduled_sampling:
            raise ValueError("scheduled_sampling: only a model built from parts has it")
        if self.reads_records and self.task != "data-to-text":
            raise ValueError("task: this model reads records, so it needs --task data-to-text")
        if not (self.batch_tokens or is_pretrained_generator(self)):
            raise ValueError("batch_tokens: only a pretrained generator can be fitted to the memory; give a number")
        if self.mention and self.task != "refer":
            raise ValueError("mention: it needs --task refer")
        unsuited = {"task": self.task == "extract", "lora": self.lora, "precision": self.precision == "bf16"}
        for key, is_set in unsuited.items():
            if is_set and self.encoder:
                raise ValueError(f"{key}: {getattr(self, key)} is not for a model built from parts")
        return self

    @property
    def parts(self) -> Parts:
        return Parts(**{key: getattr(self, key) for key in Parts.model_fields})

    @property
    def generation(self) -> Generation:
        return Generation(**{key: getattr(self, key) for key in Generation.model_fields})


DATA_KEYS = Config.keys_in(Scope.SPLIT)
RL_KEYS = Config.keys_in(Scope.RL_ONLY)
STAGE_KEYS = Config.keys_in(Scope.PER_STAGE)
