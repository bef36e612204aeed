"""Loading models and tokenisers from a hub or a folder, without running code from either."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils import ADAPTER_CONFIG_NAME, cached_file, find_adapter_config_file, logging

from rlnlg.errors import UserError, located

POSITION_TABLES = ("model.encoder.embed_positions.weight", "model.decoder.embed_positions.weight")
GENERATOR = "generator"
"""Stands for the Auto class of an encoder-decoder or of a decoder-only model, whichever the model is."""
SINUSOIDAL = ("marian", "pegasus")
"""Families whose position tables are computed, so that a checkpoint need not hold them."""


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' progress bars and its advice about configs that the user did not write."""
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        advice = (
            "check its files" if Path(name).is_dir() else "check its name, the network and HF_TOKEN, or give a folder"
        )
        raise UserError(f"model: cannot load {name}; {advice} ({reason})") from error


def load_model(name: str, dtype: torch.dtype = torch.float32) -> Any:
    """Loads an encoder-decoder or a decoder-only model, on the CPU."""
    model = load_network(name, GENERATOR, dtype=dtype)
    if model.config.model_type == "marian":  # its runtimes compute these tables, but loading makes them trainable
        for key, weight in model.named_parameters():
            weight.requires_grad_(key not in POSITION_TABLES)
    return model


def load_encoder(name: str) -> Any:
    """Loads a model that gives a state for each token, without the pooling layer that many checkpoints lack."""
    model = load_network(name, "AutoModel", encoder_decoder=False)
    if hasattr(model, "pooler"):
        model.pooler = None
    return model


def load_network(
    name: str, loader: str, encoder_decoder: bool | None = None, dtype: torch.dtype = torch.float32
) -> Any:
    """Loads a model with the Auto class of transformers that `loader` names.

    A PEFT adapter is merged into its base model.
    """
    if base := adapter_base(name):
        with located(f"base_model_name_or_path of the adapter {name}"):
            model = _load_weights(base, loader, encoder_decoder, dtype)
        return _merge_adapter(model, name)
    return _load_weights(name, loader, encoder_decoder, dtype)


def _load_weights(name: str, loader: str, encoder_decoder: bool | None, dtype: torch.dtype) -> Any:
    with _loading(name):
        # A config may name an attention kernel to download and run; the argument overrules it.
        config = AutoConfig.from_pretrained(name, trust_remote_code=False, attn_implementation=None)
        if encoder_decoder not in (None, config.is_encoder_decoder):
            raise UserError(f"model: {name} is a {config.model_type} model, not a sentence encoder")
        if loader == GENERATOR:
            loader = _generator_class(name, config)
        model, report = getattr(transformers, loader).from_pretrained(
            name,
            config=config,
            dtype=dtype,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU, transformers would otherwise download kernels and run them
            output_loading_info=True,
        )
    computed = POSITION_TABLES if config.model_type in SINUSOIDAL else ()
    optional = ("pooler.", *computed)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(optional)):
        raise UserError(f"model: {name} lacks {len(missing)} of its weights, such as {missing[0]}")
    return model.eval()


def _generator_class(name: str, config: Any) -> str:
    if config.is_encoder_decoder:
        return "AutoModelForSeq2SeqLM"
    kind = config.model_type
    is_encoder = kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    if is_encoder or kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UserError(f"model: {name} is a {kind} model, which is neither an encoder-decoder nor a causal model")
    return "AutoModelForCausalLM"


def adapter_base(name: str) -> str | None:
    """The model that a PEFT adapter was trained on. None if the name is not an adapter's."""
    with _loading(name):
        if (path := find_adapter_config_file(name)) is None:
            return None
        config = json.loads(Path(path).read_bytes())
    base = config.get("base_model_name_or_path")
    revision = config.get("revision")
    if any(any(Path(name).glob(pattern)) for pattern in ("model*.safetensors", "pytorch_model*.bin")):
        raise UserError(f"model: {name} holds both a whole model and an adapter; move one of them to another folder")
    if not base or (Path(base) / ADAPTER_CONFIG_NAME).exists():
        raise UserError(f"model: the adapter {name} names no whole base model; set base_model_name_or_path in {path}")
    if revision not in (None, "main") and not Path(base).is_dir():
        raise UserError(
            f"model: the adapter {name} needs revision {revision} of {base};"
            f" download it, and set base_model_name_or_path in {path} to its folder"
        )
    return base


def _merge_adapter(model: Any, name: str) -> Any:
    from peft import PeftModel

    ties = _tied_weights(model)
    with _loading(name), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", message="Found missing adapter keys")
        try:
            adapted = PeftModel.from_pretrained(model, name, torch_device="cpu")
        except (RuntimeError, UserWarning) as error:
            raise UserError(f"model: the weights of the adapter {name} do not fit its base model") from error
        if adapted.active_peft_config.is_prompt_learning:
            raise UserError(f"model: {name} is a learned prompt, which cannot be merged into weights; use LoRA")
        unmerged = {weight: weight.detach().clone() for weight in ties.values()}
        merged = adapted.merge_and_unload()
    # Such an adapter changes one use of a shared matrix, and merging would change them all or part them.
    for place, weight in ties.items():
        if merged.get_parameter(place) is not weight or not weight.equal(unmerged[weight]):
            raise UserError(
                f"model: the adapter {name} changes tied embeddings, so no whole model equals it;"
                " leave the embeddings and lm_head out of its target_modules and modules_to_save"
            )
    return merged.requires_grad_(True).eval()


def _tied_weights(model: Any) -> dict[str, torch.Tensor]:
    """Each weight that has several names, under every one of them."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    uses = Counter(weights.values())
    return {name: weight for name, weight in weights.items() if uses[weight] > 1}


def hub_commit(name: str) -> str:
    """The commit of the hub's repository that this name resolves to."""
    with _loading(name):
        return Path(find_adapter_config_file(name) or cached_file(name, "config.json")).parent.name


def _optional_file(name: str, file: str) -> str | None:
    with _loading(name):
        return cached_file(name, file, _raise_exceptions_for_missing_entries=False)


def load_tokenizer(name: str) -> Any:
    """Loads a model's tokeniser. An adapter that was saved without one uses its base model's."""
    base = adapter_base(name)
    if base and not _optional_file(name, "tokenizer_config.json"):
        name = base
    with _loading(name), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Recommended: pip install sacremoses")  # Marian never calls it
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


def end_tokens(name: str) -> list[int]:
    """The end-of-sequence ids in a model's generation config. A tokeniser that was saved alone has none."""
    path = _optional_file(adapter_base(name) or name, "generation_config.json")
    ends = json.loads(Path(path).read_bytes()).get("eos_token_id") if path else None
    return [ends] if isinstance(ends, int) else ends or []
