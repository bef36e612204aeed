"""Extending a pretrained model's vocabulary with the characters that its tokeniser would drop."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlnlg.runtime.prompter import WORD_START

MIXED_TOKENS = 4096
"""How many known tokens' rows are mixed to make a new token's."""


def unknown_characters(tokenizer: Any, texts: Iterable[str]) -> list[str]:
    """The characters of the texts, as the tokeniser normalises them, that it has no token for."""
    if getattr(tokenizer, "separate_vocabs", False):
        return []  # transformers cannot add a token to Marian's two vocabularies
    characters: set[str] = set()
    for text in texts:
        characters.update(unicodedata.normalize("NFC", text))
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if normalizer := getattr(backend, "normalizer", None):
        characters = {part for character in characters for part in normalizer.normalize_str(character)}
    elif processors := _sentencepiece_processors(tokenizer):
        characters = {part for character in characters for part in processors[0].normalize(character)} - {WORD_START}
    if backend and isinstance(backend.model, WordLevel):
        # It cannot encode a letter alone, but adding the letter would break up its words.
        characters -= set("".join(tokenizer.get_vocab().keys() - set(tokenizer.all_special_tokens)))
    return [
        character
        for character in sorted(characters)
        if character.strip() and tokenizer.unk_token_id in tokenizer.encode(character, add_special_tokens=False)
    ]


def token_matrices(model: Any) -> list[Tensor]:
    """Each distinct matrix with a row a token: the embeddings, and the output head where it is not tied."""
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    modules = reader.get_input_embeddings(), model.get_input_embeddings(), model.get_output_embeddings()
    shared = [module.weight for name, module in model.named_modules() if name.endswith(("shared", "embed_tokens"))]
    return list(dict.fromkeys([*(module.weight for module in modules), *shared]))


@torch.no_grad()
def add_characters(model: Any, tokenizer: Any, characters: Sequence[str]) -> list[int]:
    """Gives each character a token and a row in the model, and returns the new ids.

    Fine-tuning hardly moves a rare token's rows, so they must work from the start. Each is a random mixture of known
    tokens' rows, with their spread, and the same mixture in every matrix. The model then copies it as it does them.
    """
    if not characters:
        return []
    known = len(tokenizer)
    _extend_tokenizer(tokenizer, characters)
    generator = torch.Generator().manual_seed(0)
    mixed = torch.randperm(known, generator=generator)[:MIXED_TOKENS]
    weights = normalize(torch.randn(len(tokenizer) - known, len(mixed), generator=generator).double())
    # `resize_token_embeddings` would tie Flan-T5's head to its embeddings, as its config wrongly says, and lose it.
    for matrix in token_matrices(model):
        old = matrix[:known]
        mean = old.mean(0)
        new = mean + (weights @ (old[mixed] - mean).double()).to(old)
        # Matmuls are faster with a round number of rows. Spare ones, as T5 has, decode to nothing.
        spare = matrix[len(tokenizer) :] if len(matrix) >= len(tokenizer) else mean.repeat(-len(tokenizer) % 128, 1)
        matrix.data = torch.cat([old, new, spare])
    _resize_head(model)
    return list(range(known, len(tokenizer)))


def _resize_head(model: Any) -> None:
    """Brings the output head's biases, and the vocabulary's size in the configs, up to the head's rows."""
    head = model.get_output_embeddings()
    extra = len(head.weight) - head.out_features
    if not extra:
        return
    head.out_features = len(head.weight)
    if head.bias is not None:
        head.bias.data = pad(head.bias, (0, extra))
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias = pad(model.final_logits_bias, (0, extra))
    for config in (model.config, getattr(model.config, "encoder", None), getattr(model.config, "decoder", None)):
        for key in ("vocab_size", "decoder_vocab_size"):
            if hasattr(config, key):
                setattr(config, key, len(head.weight))


def _extend_tokenizer(tokenizer: Any, characters: Sequence[str]) -> None:
    """Makes each character a piece of the tokeniser's model. As an added token, it would break its word in two."""
    if hasattr(tokenizer, "backend_tokenizer"):
        _extend_backend(tokenizer, characters)
    elif _sentencepiece_processors(tokenizer):
        _extend_sentencepiece(tokenizer, characters)
    else:
        tokenizer.add_tokens(list(characters))


def _extend_backend(tokenizer: Any, characters: Sequence[str]) -> None:
    """Adds the characters to a tokeniser of the `tokenizers` library."""
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    model = description["model"]
    marks_words = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model["type"] == "WordLevel" or marks_words:  # here a piece has a fixed place in its word
        tokenizer.add_tokens(list(characters))
        return
    # Tokens that were added earlier join the model too, and so keep their ids.
    added_earlier = tokenizer.convert_ids_to_tokens(list(range(len(model["vocab"]), len(tokenizer))))
    pieces = [*added_earlier, *characters]
    if model["type"] == "Unigram":
        rarest = min(score for _, score in model["vocab"])
        model["vocab"] += [(piece, rarest) for piece in pieces]
    else:
        model["vocab"] |= {piece: index for index, piece in enumerate(pieces, len(model["vocab"]))}
    tokenizer.backend_tokenizer.model = Tokenizer.from_str(json.dumps(description)).model


def _sentencepiece_processors(tokenizer: Any) -> list[Any]:
    """A tokeniser's sentencepiece processors: Marian's two, M2M100's one, or none.

    These tokenisers look each piece's id up in a table of their own.
    """
    if hasattr(tokenizer, "spm_files"):
        return [tokenizer.spm_source, tokenizer.spm_target]
    return [tokenizer.sp_model] if hasattr(tokenizer, "spm_file") else []


def _extend_sentencepiece(tokenizer: Any, characters: Sequence[str]) -> None:
    """Adds the characters to a tokeniser that runs sentencepiece itself.

    The ids come from added tokens, because a longer table would renumber M2M100's languages. Sentencepiece then finds
    the added tokens in a text, in place of transformers, which would split words at them.
    """
    added_earlier = list(tokenizer.get_added_vocab())
    tokenizer.add_tokens(list(characters))
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    for processor in _sentencepiece_processors(tokenizer):
        model = ModelProto.FromString(processor.serialized_model_proto())
        known = {piece.piece for piece in model.pieces}
        for piece in (*added_earlier, *characters):
            if piece not in known:
                model.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
        processor.LoadFromSerializedProto(model.SerializeToString())
    # With no file to copy, saving writes the extended models.
    if hasattr(tokenizer, "spm_files"):
        tokenizer.spm_files = ["", ""]
    else:
        tokenizer.spm_file = ""
