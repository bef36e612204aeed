"""The keys of an encoder-decoder that is built from parts, and the combinations that have a name."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rlnlg.config.generation import is_pretrained_generator
from rlnlg.config.keys import Keys, Needs, NeedsAgent, PositiveCount, Scope, Weight

NEW_MODEL = Needs(
    lambda config: not is_pretrained_generator(config),
    "a pretrained model has its own size; --model can name an architecture to build, such as seq2seq",
)
OWN_EMBEDDINGS = Needs(
    lambda config: config.encoder or config.model == "refresh", "only a model built from parts, or refresh, has it"
)
BUILT = Needs(lambda config: bool(config.encoder), "only a model built from parts has it")
ENCODER = Needs(lambda config: config.encoder != "none", "this model has no encoder; see --decoder-layers")
RECURRENT = Needs(lambda config: config.encoder in ("rnn", "gru", "lstm"), "it needs --encoder rnn, gru or lstm")
SELF_ATTENTION = Needs(
    lambda config: config.encoder == "transformer" or config.graph == "gat",
    "it needs --encoder transformer or --graph gat",
)
CONVOLUTION = Needs(
    lambda config: "convolutional" in (config.encoder, config.hierarchy),
    "it needs --encoder convolutional or --hierarchy convolutional",
)
CHUNKS = Needs(lambda config: config.encoder_agents > 1, "it needs --encoder-agents above 1")
ENCODER_AGENTS = Needs(
    lambda config: config.encoder_agents > 1 and config.layers > 1, "it needs --encoder-agents and --layers above 1"
)
MESSAGE_PASSING = Needs(lambda config: config.graph not in ("none", "gtr"), "it needs --graph state, ggnn, gat or gin")
LABELLED_EDGES = Needs(lambda config: config.graph in ("gtr", "state"), "it needs --graph gtr or state")
COPIED_WORDS = Needs(
    lambda config: config.copying and config.vocabulary == "word", "it needs --copying on and a word vocabulary"
)
COVERAGE = Needs(lambda config: config.coverage, "it needs --coverage on")
CONTENT_SELECTION = Needs(lambda config: config.content_selection, "it needs --content-selection on")
DROPOUT = Needs(lambda config: config.dropout, "it needs --dropout on")
MLE = NeedsAgent(lambda agent, _: agent.stage != "rl", "only MLE uses it")
CROSS_ENTROPY = NeedsAgent(
    lambda agent, config: agent.has_cross_entropy(config),
    "it acts on the cross-entropy loss, which RL has only with --mle-weight",
)


class Parts(Keys):
    """The architecture of an encoder-decoder that is trained from scratch. A checkpoint remembers it."""

    title: ClassVar[str] = "Models built from parts"
    is_architectural: ClassVar[bool] = True

    vocabulary: Literal["word", "subword", "character"] = "word"
    """the kind of token that a new model reads and writes"""
    vocabulary_size: PositiveCount = 10_000
    """the most tokens in the vocabulary; rarer words can only be copied"""
    lowercase: bool = False
    """read and write lower case only"""
    word_vectors: Annotated[str | None, Scope.PATH, Scope.EXTRACTOR_SHAPE, OWN_EMBEDDINGS] = None
    """what the embeddings start from: a pretrained model, or a text file as GloVe, word2vec and fastText write"""
    writes_unknown: Annotated[bool, Scope.ADJUSTABLE] = False
    """let greedy and beam search write <unk>, in place of the source's word that is attended to"""
    embedding_size: PositiveCount = 128
    """width of the token embeddings"""
    hidden_size: Annotated[PositiveCount, Scope.EXTRACTOR_SHAPE, NEW_MODEL] = 128
    """width of the encoder in each direction, or of a new extractor's LSTMs"""
    decoder_size: PositiveCount | None = None
    """width of the decoder; hidden_size if unset"""
    layers: Annotated[PositiveCount, ENCODER] = 1
    """layers of the encoder"""
    decoder_layers: PositiveCount = 1
    """layers of the decoder"""
    encoder: Literal["rnn", "gru", "lstm", "convolutional", "transformer", "none"] | None = None
    """the kind of encoder, which an architecture's name sets; none is for the sc-lstm decoder"""
    bidirectional: Annotated[bool, RECURRENT] = True
    """a recurrent encoder reads both ways"""
    heads: Annotated[PositiveCount, SELF_ATTENTION] = 4
    """attention heads of a Transformer or GAT encoder"""
    kernel_width: Annotated[PositiveCount, CONVOLUTION] = 3
    """kernel width of a convolutional encoder, an odd number"""
    hierarchy: Literal["none", "recurrent", "convolutional"] = "none"
    """encode each sentence to a vector with this kind of network, and read those vectors with an LSTM"""
    selective_gate: bool = False
    """gate each word's state by the whole source"""
    encoder_agents: PositiveCount = 1
    """encode the source in so many chunks, and attend over them"""
    paragraphs: Annotated[bool, CHUNKS] = False
    """give each encoder agent whole sentences, and mark its states with its place among the agents"""
    messages: Annotated[bool, ENCODER_AGENTS] = True
    """pass messages between the encoder agents at each layer"""
    facts: Literal["none", "gate", "concatenate"] = "none"
    """also attend to the source's facts, and join the two contexts this way"""
    graph: Literal["none", "gtr", "state", "ggnn", "gat", "gin"] = "none"
    """read a record as a graph: by GTR-LSTM, by a graph-state LSTM, or by dual top-down and bottom-up networks"""
    graph_steps: Annotated[PositiveCount, MESSAGE_PASSING] = 3
    """rounds of message passing in a graph encoder other than gtr"""
    graph_labels: Annotated[bool, LABELLED_EDGES] = True
    """read each node after the labels of the edges that enter it, so that the decoder can attend to and copy those"""
    mention: bool = False
    """read the text before and after a marked entity apart, and give the decoder that entity at each step"""
    decoder: Literal["rnn", "gru", "lstm", "sc-lstm"] = "lstm"
    """the decoder's recurrent cell"""
    attention: Literal["none", "additive", "bilinear"] = "additive"
    """how the decoder scores the source's tokens"""
    scaled: bool = True
    """normalise what the output layer reads, in place of tanh, and scale bilinear attention by its width"""
    sentence_attention: Literal["softmax", "pagerank"] = "softmax"
    """how the decoder weighs the sentences of a hierarchy"""
    intra_temporal: bool = False
    """divide each word's attention score by its earlier ones"""
    intra_decoder: bool = False
    """attend to the decoder's own earlier states"""
    copying: bool = False
    """let the decoder copy a token from the source"""
    coverage: bool = False
    """let attention see how much attention each word has had already"""
    lexical: bool = False
    """also train a word-for-word model on the attention, to mix in when decoding"""
    right_to_left: bool = False
    """also train a second model that writes backwards, to rerank with"""
    content_selection: bool = False
    """also predict whether the record supports each word of the reference"""
    alignment_weight: Annotated[Weight, Scope.ADJUSTABLE, CROSS_ENTROPY, CONTENT_SELECTION] = 0.1
    """weight of the content-selection loss"""
    coverage_weight: Annotated[Weight, Scope.ADJUSTABLE, CROSS_ENTROPY, COVERAGE] = 1.0
    """weight of the coverage loss, for attending to a word again"""
    cohesion_weight: Annotated[Weight, Scope.ADJUSTABLE, CROSS_ENTROPY] = 0.0
    """weight of the cohesion loss, for ending neighbouring sentences in similar states"""
    dropout_rate: Annotated[float, Field(ge=0, lt=1), Scope.ADJUSTABLE, MLE, DROPOUT] = 0.1
    """dropout rate in MLE"""

    @property
    def has_paragraphs(self) -> bool:
        return self.paragraphs and self.encoder_agents > 1

    @property
    def reads_records(self) -> bool:
        return self.graph != "none" or self.decoder == "sc-lstm" or self.content_selection

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        is_divided = self.hierarchy != "none" or self.encoder_agents > 1
        if self.graph != "none" and (is_divided or self.encoder == "none"):
            raise ValueError("graph: it needs an encoder, and no hierarchy or encoder_agents")
        if self.encoder == "none" and (self.decoder != "sc-lstm" or self.attention != "none" or self.selective_gate):
            raise ValueError("encoder: none is for the sc-lstm decoder, with no attention or selective_gate")
        if self.mention and (self.facts == "none" or is_divided):
            raise ValueError("mention: it needs facts, to join its two contexts, and no hierarchy or encoder_agents")
        if self.content_selection and self.vocabulary != "word":
            raise ValueError("content_selection: it needs a word vocabulary")
        return self

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        attending = ("copying", "coverage", "intra_temporal", "lexical")
        needs = [key for key in attending if getattr(self, key)]
        needs += ["encoder_agents"] if self.encoder_agents > 1 else []
        needs += [key for key in ("hierarchy", "facts") if getattr(self, key) != "none"]
        if needs and self.attention == "none":
            raise ValueError(f"{needs[0]}: it needs attention")
        if self.hierarchy != "none" and self.encoder_agents > 1:
            raise ValueError("encoder_agents: a source is divided into sentences or into chunks, not both")
        if self.sentence_attention == "pagerank" and self.hierarchy == "none":
            raise ValueError("sentence_attention: pagerank needs a hierarchy")
        if (self.encoder == "transformer" or self.graph == "gat") and self.hidden_size % self.heads:
            raise ValueError("heads: they must divide hidden_size")
        if self.kernel_width % 2 == 0:
            raise ValueError("kernel_width: it must be odd")
        if self.word_vectors and self.vocabulary == "character":
            raise ValueError("word_vectors: they need a word or subword vocabulary")
        return self


PARTS_ONLY_KEYS = tuple(key for key in Parts.model_fields if key not in Parts.keys_in(Scope.EXTRACTOR_SHAPE))
"""The keys that mean nothing to a pretrained generator or to an extractor."""

_POINTER = {"encoder": "lstm", "copying": True}
_GRU = {"encoder": "gru", "decoder": "gru"}
_RECORDS = {"task": "data-to-text", "encoder": "lstm"}
ARCHITECTURES: Mapping[str, Mapping[str, Any]] = {
    "seq2seq": {"encoder": "lstm"},
    "pointer-generator": {**_POINTER, "coverage": True},
    "selective": {**_GRU, "selective_gate": True},
    "hierarchical": {"encoder": "lstm", "hierarchy": "recurrent", "sentence_attention": "pagerank"},
    "dca": {**_POINTER, "encoder_agents": 3, "paragraphs": True, "layers": 3, "cohesion_weight": 0.1},
    "ftsum": {**_GRU, "facts": "gate"},
    "paulus": {**_POINTER, "attention": "bilinear", "intra_temporal": True, "intra_decoder": True},
    "dress": {"encoder": "lstm", "bidirectional": False, "layers": 2, "decoder_layers": 2, "attention": "bilinear"},
    "sc-lstm": {**_RECORDS, "encoder": "none", "attention": "none", "decoder": "sc-lstm", "delexicalise": "all"},
    "gtr-lstm": {**_RECORDS, "graph": "gtr"},
    "graph-lstm": {**_RECORDS, "graph": "state", "copying": True, "coverage": True},
    "dual-graph": {**_RECORDS, "graph": "ggnn", "copying": True, "coverage": True},
    "content-selection": {**_RECORDS, "content_selection": True},
    "neuralreg": {"task": "refer", "encoder": "lstm", "mention": True, "facts": "concatenate"},
}
_FROM_SCRATCH = {
    "precision": "fp32",
    "batch_tokens": 32768,
    "schedule": "constant",
    "decay_steps": 1000,
    "select": None,
}
STAGE_DEFAULTS: Mapping[str | None, Mapping[str, Any]] = {
    "mle": {**_FROM_SCRATCH, "steps": 2000, "batch_size": 32, "lr": 3e-3, "eval_every": 250, "clip": 2.0},
    "rl": {
        **_FROM_SCRATCH,
        "steps": 300,
        "batch_size": 16,
        "lr": 2e-4,
        "eval_every": 50,
        "temperature": 1.0,
        "order": "length",
    },
}
"""Defaults for training from scratch. They replace the task's, which suit a pretrained model."""
