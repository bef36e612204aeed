"""LoRA (Hu et al., 2022) through peft's layers, with trainable rows for tokens added to the vocabulary.

Training never forms the sum of a frozen matrix and its update, so no gradient has a frozen matrix's size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from rlnlg.errors import UserError
from rlnlg.models.vocabulary import token_matrices

SCALE = 2.0
"""alpha / rank"""
ADAPTER_NAME = "default"


@dataclass(frozen=True)
class LowRank:
    """An update `up @ down` to a linear layer's matrix, applied without forming that product."""

    down: Tensor  # (rank, inputs)
    up: Tensor  # (outputs, rank)

    def add_to(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """Adds the update's share to the frozen layer's `outputs` for these `inputs`. Both have a row a token."""
        return torch.addmm(outputs, F.linear(inputs, self.down), self.up.T, alpha=SCALE)


@dataclass(frozen=True)
class NewRows:
    """An update to the rows of the added tokens, in an embedding table or an output head."""

    tokens: Tensor  # (added tokens,)
    rows: Tensor  # (added tokens, width)

    def embed(self, ids: Tensor) -> Tensor:
        """The update to each id's embedding, which is zero for all but the added tokens."""
        is_added, row = (ids[..., None] == self.tokens).max(-1)
        return F.embedding(row, self.rows) * is_added[..., None]

    def add_to(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """Adds the update's share to the frozen head's logits for these `inputs`."""
        return outputs.index_add(-1, self.tokens, F.linear(inputs, self.rows))


def is_linear(module: Any) -> bool:
    """Whether this is a linear layer, with or without an adapter."""
    return isinstance(getattr(module, "base_layer", module), nn.Linear | Conv1D)


def is_transposed(module: Any) -> bool:
    """Whether a linear layer holds its matrix as (inputs, outputs), as GPT-2's do."""
    return isinstance(getattr(module, "base_layer", module), Conv1D)


def linear_matrices(model: Any) -> list[Tensor]:
    """The weights that only matrix products read, so that bf16 training can hold them in bf16."""
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | Conv1D)]
    return [layer.weight for layer in layers if layer.weight not in tables]


def low_rank_of(module: Any) -> LowRank | None:
    """The parameters that peft gave a linear layer, or None if the layer is not adapted."""
    if not hasattr(module, "lora_A"):
        return None
    return LowRank(module.lora_A[ADAPTER_NAME].weight, module.lora_B[ADAPTER_NAME].weight)


def new_rows_of(module: Any) -> NewRows | None:
    """The rows that `Lora` gave an embedding table or a head, or None if no tokens were added."""
    return NewRows(module.new_tokens, module.new_rows) if hasattr(module, "new_rows") else None


class Lora(nn.Module):
    """Freezes a model and adapts it in place: every linear layer but the head, and the rows of added tokens.

    The parameters sit in the model too. Here they have the names that checkpoints use: `down.N`, `up.N`, `rows.N`.
    """

    def __init__(self, model: Any, rank: int, new_tokens: Sequence[int], seed: int) -> None:
        super().__init__()
        model.requires_grad_(False)
        layers = _inject_adapters(model, rank)
        self.matrices = [layer.weight for layer in layers]
        self.originals: list[Tensor] = list(self.matrices)
        self.transposed = list(map(is_transposed, layers))
        self.down = nn.ParameterList(layer.lora_A[ADAPTER_NAME].weight for layer in layers)
        self.up = nn.ParameterList(layer.lora_B[ADAPTER_NAME].weight for layer in layers)
        generator = torch.Generator().manual_seed(seed)
        for down in self.down:
            down.data.copy_(torch.randn(down.shape, generator=generator) * down.shape[1] ** -0.5)

        self.tables = token_matrices(model) if new_tokens else []
        self.rows = nn.ParameterList(table.new_zeros(len(new_tokens), table.shape[1]) for table in self.tables)
        self.new_tokens = nn.Buffer(torch.tensor(new_tokens, dtype=torch.long, device=model.device), persistent=False)
        for table, rows in zip(self.tables, self.rows, strict=True):
            _attach_rows(model, table, self.new_tokens, rows)

    def narrow(self) -> None:
        """Holds the frozen matrices in bf16. Their exact values stay behind on the CPU, for merging."""
        self.originals = [matrix.data for matrix in self.matrices]
        for matrix in self.matrices:
            matrix.data = matrix.data.bfloat16()

    def disabled(self) -> dict[Tensor, Tensor]:
        """Overrides that switch the adapter off."""
        return {weight: torch.zeros_like(weight) for weight in (*self.up, *self.rows)}

    @torch.no_grad()
    def merged(
        self, values: Mapping[Tensor, Tensor] | None = None, device: torch.device | None = None
    ) -> dict[Tensor, Tensor]:
        """Overrides that move the adapter, or these values of it, into copies of the frozen matrices.

        peft's own merging works in place, and undoing it leaves rounding errors that would break exact resuming.
        """
        overrides = self.disabled()
        device = device or self.new_tokens.device
        values = {weight: (values or {}).get(weight, weight).to(device) for weight in self.parameters()}
        layers = zip(self.matrices, self.originals, self.up, self.down, self.transposed, strict=True)
        for matrix, original, up, down, transposed in layers:
            factors = (values[down].T, values[up].T) if transposed else (values[up], values[down])
            overrides[matrix] = torch.addmm(original.to(device), *factors, alpha=SCALE)
        for table, rows in zip(self.tables, self.rows, strict=True):
            overrides[table] = table.to(device).index_add(0, self.new_tokens.to(device), values[rows])
        return overrides

    def base_state(self, model: Any) -> dict[str, Tensor]:
        """The adapted model's own parameters and buffers, under the names that they had without the adapter."""
        adapter = set(self.parameters())
        state = model.state_dict(keep_vars=True)
        return {name.replace(".base_layer.", "."): value for name, value in state.items() if value not in adapter}


def _inject_adapters(model: Any, rank: int) -> list[Any]:
    """Wraps each linear layer but the head in peft's LoRA layer, and returns the wrappers in the model's order."""
    head = model.get_output_embeddings()
    names = [name for name, module in model.named_modules() if is_linear(module) and module is not head]
    transposed = is_transposed(model.get_submodule(names[0]))
    with torch.random.fork_rng(devices=[]):  # peft draws initial values, on the CPU, from the global generator
        from peft import LoraConfig, inject_adapter_in_model

        config = LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=names, fan_in_fan_out=transposed)
        try:
            inject_adapter_in_model(config, model, ADAPTER_NAME)
        except ValueError as error:
            raise UserError(
                f"lora: peft cannot adapt every linear layer of this model; use --lora 0 ({error})"
            ) from None
    return [model.get_submodule(name) for name in names]


def _attach_rows(model: Any, table: Tensor, tokens: Tensor, rows: nn.Parameter) -> None:
    """Makes each module that reads the table add the rows. They become its parameter, so overrides reach them."""
    for module in model.modules():
        if isinstance(module, nn.Embedding | nn.Linear) and module.weight is table:
            module.register_parameter("new_rows", rows)
            module.register_buffer("new_tokens", tokens, persistent=False)
            module.register_forward_hook(_add_to_embeddings if isinstance(module, nn.Embedding) else _add_to_logits)


def _add_to_embeddings(module: Any, inputs: tuple[Tensor, ...], embeddings: Tensor) -> Tensor:
    scale = getattr(module, "embed_scale", 1.0)  # BART's table scales what it looks up
    return embeddings + NewRows(module.new_tokens, module.new_rows).embed(inputs[0]) * scale


def _add_to_logits(module: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
    return NewRows(module.new_tokens, module.new_rows).add_to(logits, inputs[0])
