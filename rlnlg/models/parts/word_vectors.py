"""Starting a model's embeddings from a pretrained model's, or from a file of word vectors."""

from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from rlnlg.config.parts import Parts
from rlnlg.data.lines import read_lines
from rlnlg.errors import UserError
from rlnlg.models.parts.vocabulary import GLUE
from rlnlg.runtime.loading import load_network, load_tokenizer
from rlnlg.terminal import say


def _is_file(name: str) -> bool:
    path = Path(name).expanduser()
    return path.is_file() or (not path.is_dir() and path.suffix in (".txt", ".vec", ".gz"))


def pretrained_subwords(parts: Parts) -> Tokenizer | None:
    """The tokeniser of the model that a subword vocabulary's embeddings start from."""
    if not (parts.word_vectors and parts.vocabulary == "subword"):
        return None
    if _is_file(parts.word_vectors):
        raise UserError("word_vectors: a file of them needs a word vocabulary")
    subwords = getattr(load_tokenizer(parts.word_vectors), "backend_tokenizer", None)
    if not (subwords and subwords.decoder):
        raise UserError(f"word_vectors: the tokeniser of {parts.word_vectors} cannot be kept; use --vocabulary word")
    subwords.no_truncation()
    subwords.no_padding()
    return subwords


@torch.no_grad()
def start_from_vectors(embeddings: Tensor, ids: Mapping[str, int], name: str, are_its_tokens: bool = False) -> None:
    """Overwrites the embedding of each token that has a vector. They are scaled together to the others' spread."""
    tokens = {index: token.strip(GLUE) for token, index in ids.items()}
    if _is_file(name):
        rows = _from_file(Path(name).expanduser(), tokens, embeddings.shape[1])
    else:
        rows = _from_model(name, tokens, embeddings.shape[1], are_its_tokens)
    vectors = torch.tensor(list(rows.values()))
    if not (rows and vectors.isfinite().all() and vectors.any()):
        raise UserError(
            f"word_vectors: {name} has no usable vectors for these words; a file needs a word and numbers a line"
        )
    embeddings[list(rows), : vectors.shape[1]] = vectors * embeddings.std() / vectors.square().mean().sqrt()
    say(f"{len(rows)} of {len(tokens)} words start from {name}")


def _from_file(path: Path, words: dict[int, str], width: int) -> dict[int, list[float]]:
    """Each word's vector, or else that of its lower case."""
    by_word = _read_vectors(path, {form for word in words.values() for form in (word, word.lower())}, width)
    return {index: vector for index, word in words.items() if (vector := by_word.get(word, by_word.get(word.lower())))}


def _from_model(name: str, tokens: dict[int, str], width: int, are_its_tokens: bool) -> dict[int, list[float]]:
    """The mean of each token's pieces in a model's embeddings. Wider ones keep their principal components."""
    tokenizer, matrix = load_tokenizer(name), load_network(name, "AutoModel").get_input_embeddings().weight
    pieces = {
        index: tokenizer.convert_tokens_to_ids([token] if are_its_tokens else tokenizer.tokenize(f" {token}"))
        for index, token in tokens.items()
    }
    pieces = {index: ids for index, ids in pieces.items() if ids and tokenizer.unk_token_id not in ids}
    if not pieces:
        return {}
    vectors = torch.stack([matrix[ids].mean(0) for ids in pieces.values()])
    if vectors.shape[1] > width:
        vectors = F.normalize(vectors) - F.normalize(vectors).mean(0)
        vectors = F.normalize(vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh[:width].T)
    return dict(zip(pieces, vectors.tolist(), strict=True))


def _read_vectors(path: Path, wanted: set[str], width: int) -> dict[str, list[float]]:
    """The first vector of each wanted word, from a text file with a word and its numbers on each line."""
    vectors: dict[str, list[float]] = {}
    for number, (place, line) in enumerate(read_lines(path)):
        word, _, numbers = line.replace("\t", " ").partition(" ")
        is_header = number == 0 and word.isdigit() and numbers.strip().isdigit()
        if word in wanted and word not in vectors and not is_header:
            try:
                vectors[word] = [float(value) for value in numbers.split()]
            except ValueError:
                continue  # a phrase that starts with this word
            if len(vectors[word]) != width:
                raise UserError(f"{place}: {len(vectors[word])} numbers, but embedding_size is {width}")
    return vectors
