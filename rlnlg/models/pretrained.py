"""A transformers model, an encoder-decoder or decoder-only, as a policy."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import GenerationConfig

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.conversations import prompt_of
from rlnlg.data.example import Example
from rlnlg.models import decoding
from rlnlg.models.beam import likeliest
from rlnlg.models.fast import FAMILIES, CausalNetwork, FastNetwork, has_fast_path
from rlnlg.models.general import GeneralNetwork, checkpoint_layers
from rlnlg.models.general_causal import GeneralCausalNetwork
from rlnlg.models.lora import Lora
from rlnlg.models.network import Encoding, Network, Overrides
from rlnlg.models.policy import Actions, Sampling, Scores
from rlnlg.models.tokenisation import CausalTokenisation, Tokenisation
from rlnlg.runtime import hardware
from rlnlg.runtime.loading import load_model, quietly

ADAPTER_FILE = "lora.safetensors"
T5_FAMILY = ("t5", "mt5", "umt5", "longt5")


class PretrainedPolicy:
    """A transformers model as a `Policy`, on the fast path if its family has one.

    `dtype` is the precision of training's matrix products. `save` uses the model's own, and so does `generate` unless
    the settings ask for bf16. If `checkpointed`, each layer runs again in the backward pass.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        settings: Generation,
        *,
        dtype: torch.dtype | None = None,
        lora: Lora | None = None,
        fast: bool = True,
        compiled: bool = False,
        checkpointed: bool = False,
    ) -> None:
        self.model = model
        self.settings = settings
        self.lora = lora
        self.dtype = dtype or model.dtype
        self.decoding_dtype = decoding_dtype(settings, model.dtype)
        self.is_fixed = False
        self.compiled = compiled
        self.checkpointed = checkpointed
        self.is_causal = not model.config.is_encoder_decoder
        self.fast = fast and (has_fast_path(model.config) if self.is_causal else model.config.model_type in FAMILIES)
        self.tokens = (CausalTokenisation if self.is_causal else Tokenisation)(model, tokenizer, settings)
        self.device: torch.device = model.device
        self.max_actions = settings.max_output_tokens
        self.state_width: int = model.get_output_embeddings().weight.shape[1]
        self.overrides: Mapping[Tensor, Tensor] = {}
        if checkpointed and not self.fast:
            checkpoint_layers(model)
        self.network = self._network(dict, self.dtype)

    def _network(
        self, overrides: Overrides, dtype: torch.dtype, frozen: bool = False, compiled: bool = True
    ) -> Network:
        output_format = self.tokens.output_format
        if self.fast and self.is_causal:
            return CausalNetwork(self.model, overrides, output_format, dtype, frozen, self.checkpointed)
        if self.fast:
            compiled = compiled and self.compiled
            return FastNetwork(self.model, overrides, output_format, dtype, frozen, compiled, self.checkpointed)
        return (GeneralCausalNetwork if self.is_causal else GeneralNetwork)(self.model, overrides, output_format, dtype)

    @torch.no_grad()
    def fix_weights(self) -> None:
        """Promises that the weights will not change, so that decoding lays them out once and not for every batch."""
        self.is_fixed = True
        self.network = self._network(dict, self.decoding_dtype, frozen=True)
        if isinstance(self.network, FastNetwork | CausalNetwork):
            self.network.prepacked = {}

    def trainable(self) -> dict[str, nn.Parameter]:
        trained = self.lora or self.model
        return {name: weight for name, weight in trained.named_parameters() if weight.requires_grad}

    def _prompt(self, example: Example) -> list[int]:
        return self.tokens.source(prompt_of(example, self.settings))

    def source_size(self, example: Example) -> int:
        return len(self._prompt(example))

    def is_cut(self, example: Example) -> bool:
        return self.tokens.is_cut(prompt_of(example, self.settings))

    def lost_characters(self, example: Example) -> int:
        return self.tokens.lost_characters(example.source)

    def generation_size(self, example: Example) -> int:
        return self.source_size(example) + self.settings.beams * self.max_actions

    def encode(self, examples: Sequence[Example], dropout: bool = False) -> Encoding:
        return self.network.encode(list(map(self._prompt, examples)), dropout)

    def sample(self, encoding: Encoding, noise: Tensor, sampling: Sampling, prefix: Actions | None = None) -> Actions:
        return decoding.sample(encoding, self.tokens.output_format, noise.to(self.device), sampling, prefix)

    @torch.no_grad()
    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        # Only with LoRA merged in, and not in bf16, does a near tie fall as it does in the exported model.
        is_exact = self.decoding_dtype != torch.bfloat16
        overrides = self._merged(self.device) if is_exact else self.overrides
        network = (
            self.network if self.is_fixed else self._network(lambda: overrides, self.decoding_dtype, compiled=False)
        )
        prompts = list(map(self._prompt, examples))
        encoding = network.encode(prompts, dropout=False)
        drafts = prompts if getattr(self.model.config, "share_encoder_decoder_embeddings", True) else ()
        return self.tokens.texts(likeliest(encoding, self.tokens.output_format, self.device, self.settings, drafts))

    def _merged(self, device: torch.device) -> Mapping[Tensor, Tensor]:
        """Overrides that give the plain model which a checkpoint holds."""
        if self.lora is None or self.lora.matrices[0] in self.overrides:
            return self.overrides
        return self.lora.merged(self.overrides, device)

    def score(
        self, encoding: Encoding, actions: Actions, sampling: Sampling, *, entropy: bool = False, states: bool = False
    ) -> Scores:
        eos_banned = self.tokens.output_format.eos_banned(actions, sampling)
        return encoding.score(actions, sampling.temperature, eos_banned, entropy, states)

    def supervised_loss(self, encoding: Encoding, targets: Actions, step: int) -> Tensor:
        return -self.score(encoding, targets, Sampling()).log_probs.sum()

    def targets(self, examples: Sequence[Example], references: Sequence[str]) -> Actions:
        return self.tokens.targets(references)

    def texts(self, examples: Sequence[Example], actions: Actions) -> list[Completion]:
        return self.tokens.texts(actions)

    @torch.no_grad()
    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> PretrainedPolicy:
        """A reference policy that updates leave alone: a copy of the weights, or with LoRA the adapter off."""
        start: dict[Tensor, Tensor]
        if weights:
            start = {weight: weights[name] for name, weight in self.trainable().items()}
            start = self.lora.merged(start) if self.lora else start
        elif self.lora:
            start = self.lora.disabled()
        else:
            start = {weight: weight.clone() for weight in self.model.parameters()}
        reference = copy.copy(self)
        reference.overrides = start
        reference.network = self._network(lambda: start, self.dtype, frozen=True)
        return reference

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """Writes a model that transformers alone loads and decodes as `generate` does, with LoRA merged in."""
        self.model.generation_config = _generation_config(self.settings, self.tokens.output_format, self.is_causal)
        _declare_untied_head(self.model)
        vars(self.model.config).pop("task_specific_params", None)  # the base model's prompts, which are not this one's
        # Marian would leave out its position tables, and compute new ones on loading.
        self.model._keys_to_ignore_on_save = None
        overrides = self._merged(torch.device("cpu"))
        weights = self.lora.base_state(self.model) if self.lora else self.model.state_dict(keep_vars=True)
        state = {name: overrides.get(weight, weight).detach() for name, weight in weights.items()}
        with quietly():
            self.model.save_pretrained(folder, state_dict=state)
            self.tokens.tokenizer.save_pretrained(folder)
        if self.lora:
            save_file(self.lora.state_dict(), folder / ADAPTER_FILE)

    def restore(self, folder: Path) -> None:
        if self.lora:
            self.lora.load_state_dict(load_file(folder / ADAPTER_FILE))
        else:
            self.model.load_state_dict(load_model(str(folder), self.model.dtype).state_dict())


def decoding_dtype(settings: Generation, exact: torch.dtype) -> torch.dtype:
    """The precision of decoding outside training: bf16 only where it is both asked for and faster."""
    return torch.bfloat16 if settings.eval_precision == "bf16" == hardware.fastest_precision() else exact


def _generation_config(settings: Generation, output_format: decoding.OutputFormat, is_causal: bool) -> GenerationConfig:
    """The settings under which transformers' `generate` writes what the policy's does.

    For a decoder-only model it has no setting that blocks trigrams of the output alone, and not of the prompt too.
    """
    forced = output_format.bos[1:]
    return GenerationConfig(
        decoder_start_token_id=None if is_causal else output_format.bos[0],
        forced_bos_token_id=forced[0] if forced else None,
        eos_token_id=list(output_format.eos_ids) if output_format.other_eos else output_format.eos,
        pad_token_id=output_format.pad,
        max_new_tokens=len(forced) + settings.max_output_tokens,
        min_new_tokens=len(forced) + settings.min_output_tokens if settings.min_output_tokens else None,
        num_beams=settings.beams,
        length_penalty=settings.length_penalty if settings.beams > 1 else None,
        no_repeat_ngram_size=3 if settings.block_trigrams and not is_causal else 0,
    )


def _declare_untied_head(model: Any) -> None:
    """Records that a model such as Flan-T5 has a head of its own, which other libraries would otherwise drop.

    transformers 5 marks the head of every T5 as tied when it reads the config.
    """
    if model.config.model_type in T5_FAMILY and model.lm_head.weight is not model.shared.weight:
        model.config.tie_word_embeddings = False
