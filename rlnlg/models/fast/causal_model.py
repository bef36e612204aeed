"""A decoder-only model that runs transformers' own layers on packed tokens, with attention supplied by its caller.

Parity tests hold each family to transformers' own forward pass.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, GradientCheckpointingLayer

from rlnlg.models.fast.families import WeightReader
from rlnlg.models.fast.norm import rms_norm
from rlnlg.models.fast.transformer import Function, Linear, Prepacking
from rlnlg.models.lora import is_linear
from rlnlg.runtime.hardware import can_prepack

CAUSAL_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3", "gemma", "gemma3_text", "gpt2", "gpt_neox")
ATTENTION = "rlnlg"


def has_fast_path(config: Any) -> bool:
    """Whether the model's attention is causal and unweighted, and its logits are its head's outputs."""
    unusual = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")
    if config.model_type == "smollm3" and "sliding_attention" in config.layer_types and not config.use_sliding_window:
        return False  # only transformers' mask knows of this window
    return config.model_type in CAUSAL_FAMILIES and not any(getattr(config, key, None) for key in unusual)


def has_small_scores(config: Any) -> bool:
    """Whether attention's scores can be rounded to bf16, which is faster. Those of Qwen2, for one, are too large."""
    return config.model_type in ("llama", "gpt2") and not getattr(config, "attention_bias", False)


def has_fixed_rotation(config: Any) -> bool:
    """Whether the rotary embedding stays the same as positions grow. One that does not reads them on the host."""
    rope = str(getattr(config, "rope_parameters", None))
    return "dynamic" not in rope and "longrope" not in rope


@dataclass(frozen=True)
class AttentionInputs:
    """What one layer gives to attention. Each tensor is (tokens, heads, head width)."""

    layer: int
    query: Tensor
    key: Tensor  # it may have fewer heads than the query, each shared by a group of them
    value: Tensor
    scale: float
    dropout: float
    window: int | None


Attend = Callable[[AttentionInputs], Tensor]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    attend: Attend,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Hands attention to the `attend` that `forward` was given. Each input is (1, heads, tokens, head width)."""
    query, key, value = (part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value))
    attended = attend(AttentionInputs(module.layer_idx, query, key, value, scaling, dropout, sliding_window))
    return attended.reshape(1, *query.shape), None


AttentionInterface.register(ATTENTION, _attention)


class _TokenWise(nn.Module):
    """Stands in for a layer of the model with a function of a matrix, which has a row for each vector."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])


class CausalModel:
    """A copy of a model's modules that shares its weights, with faster linear layers and norms.

    With a `layout`, it is laid out for many products with few rows, and without gradients.
    `wrap` is given each linear layer but the head, with its number, and returns the layer to use.
    If `checkpointed`, each layer keeps only its input, and runs again in the backward pass.
    """

    def __init__(
        self,
        model: Any,
        weights: WeightReader,
        dropout: bool,
        layout: Prepacking | None = None,
        wrap: Callable[[int, Linear], Linear] | None = None,
        checkpointed: bool = False,
    ) -> None:
        self.checkpointed = checkpointed and torch.is_grad_enabled()
        self.weights, self.dropout, self.layout = weights, dropout, layout
        self.wrap, self.numbers = wrap, count()
        self.can_round_scores = has_small_scores(model.config)
        self.config = copy.copy(model.config)
        self.config._attn_implementation = ATTENTION
        self.body = self._copied(model.base_model)
        self.head = self._laid_out(weights.head(model.get_output_embeddings()))

    def __call__(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Runs every layer: ids and positions (tokens,) -> hidden states (tokens, width)"""
        output = self.body(input_ids=ids[None], position_ids=positions[None], use_cache=False, attend=attend)
        return output.last_hidden_state[0]

    def _copied(self, module: Any) -> nn.Module:
        if is_linear(module):
            layer = self._laid_out(self.weights.linear(module))
            return _TokenWise(self.wrap(next(self.numbers), layer) if self.wrap else layer)
        if type(module).__name__.endswith("RMSNorm"):
            return _TokenWise(self._norm(module))
        if hasattr(module, "gate_proj") and not self.checkpointed:
            gate, up, down = map(self._copied, (module.gate_proj, module.up_proj, module.down_proj))
            return _TokenWise(lambda hidden: _gated(gate(hidden), up(hidden), module.act_fn, down))
        copied = copy.copy(module)
        copied.training = self.dropout
        copied._parameters = {name: self.weights(weight) for name, weight in module._parameters.items()}
        copied._modules = {name: self._copied(child) for name, child in module.named_children()}
        if self.checkpointed and isinstance(module, GradientCheckpointingLayer):
            copied.gradient_checkpointing = copied.training = True  # dropout is left to the layer's children
            copied._gradient_checkpointing_func = partial(checkpoint, use_reentrant=False)
        if hasattr(module, "config"):
            copied.config = self.config
        if hasattr(module, "warn_if_padding_and_no_attention_mask"):
            copied.warn_if_padding_and_no_attention_mask = lambda *_: None  # packed tokens have no padding
        return copied

    def _laid_out(self, layer: Linear) -> Linear:
        return layer.prepacked(self.layout) if self.layout and can_prepack(layer.weight) else layer

    def _norm(self, module: Any) -> Function:
        weight = self.weights(module.weight)
        if not self.config.model_type.startswith("gemma"):
            return partial(_norm, weight=weight, eps=module.variance_epsilon, dtype=self.weights.dtype)
        return partial(_norm, weight=1 + weight, eps=module.eps, dtype=self.weights.dtype)


def _norm(hidden: Tensor, weight: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """The RMS norm in full precision. It is cast once here, and not again by each layer that reads it."""
    return rms_norm(hidden.to(weight.dtype), weight, eps).to(dtype)


def _gated(gate: Tensor, value: Tensor, activation: Function, down: Function) -> Tensor:
    """The second half of a gated feed-forward network.

    Its activation and its product are a third of what a layer would hold, so the backward pass computes them again.
    """

    def product(gate: Tensor, value: Tensor) -> Tensor:
        return activation(gate) * value

    if not torch.is_grad_enabled():
        return down(product(gate, value))
    inner = checkpoint(product, gate, value, use_reentrant=False, preserve_rng_state=False)
    identity = inner.data_ptr(), inner.shape
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: None if (saved.data_ptr(), saved.shape) == identity else saved.detach(),
        lambda saved: product(gate, value) if saved is None else saved,
    ):
        return down(inner)
