"""Turns a model of the SmolLM2 family from safetensors into GGUF, with no torch."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from gguf.utility import LocalTensor, SafetensorsLocal

from lurus_server.core.conversation import Json
from lurus_server.models.local.names import Progress, failure

DESCRIPTIONS = ("config.json", "tokenizer.json")

# Four bits a weight are faster, but they cost a model below this size too much of its sense.
_FOUR_BITS_FROM = 1_000_000_000
# Weights are quantised in pieces that stay in the processor's cache.
_PIECE_WEIGHTS = 1 << 16
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def check(folder: Path, name: str) -> None:
    """Refuse, by its `DESCRIPTIONS` alone, a model that `convert` would get wrong."""
    with _understanding(name):
        config, tokenizer = _descriptions(folder)
        reason = _obstacle(config, tokenizer)
    if reason:
        raise failure(
            f"Cannot convert {name}: {reason}, and lurus converts only models built like SmolLM2. "
            "Name a GGUF version of it instead."
        )


def convert(folder: Path, name: str, target: Path, progress: Progress) -> None:
    check(folder, name)
    with _understanding(name):
        _write(folder, target, functools.partial(progress, f"Converting {name}"))


@contextlib.contextmanager
def _understanding(name: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        raise failure(
            f"Cannot convert {name}: its files are damaged or unusual ({type(error).__name__}: "
            f"{error}). Fetch them again, or name a GGUF version of the model instead."
        ) from None


def _obstacle(config: Json, tokenizer: Json) -> str | None:
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if config.get("model_type") != "llama":
        return f"its architecture is {config.get('model_type')}"
    if config.get("rope_scaling") or _rope(config).get("rope_type", "default") != "default":
        return "it has scaled positions"
    if config.get("quantization_config"):
        return "its weights are quantised"
    if [splitter["type"] for splitter in splitters] != ["Digits", "ByteLevel"]:
        return "its tokenizer is of another kind"
    return None


def _write(folder: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    """Write the GGUF file, with one tensor in memory at a time."""
    config, tokenizer = _descriptions(folder)
    tensors: dict[str, LocalTensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        tensors |= SafetensorsLocal(path).tensors
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    weights = sum(math.prod(tensor.shape) for tensor in tensors.values())

    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, config)
    _describe_tokenizer(writer, config, tokenizer)
    plan = []
    for original, tensor in tensors.items():
        name = names.get_name(original, try_suffixes=(".weight", ".bias"))
        if name is None or tensor.dtype not in _STORED_AS:
            raise ValueError(f"unexpected tensor {original} of type {tensor.dtype}")
        quant = _quant_for(name, tensor, weights)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, quant))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, quant)
        plan.append((name, tensor, quant))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    heads = {"attn_q": config["num_attention_heads"], "attn_k": _key_heads(config)}
    completed, total = 0, sum(tensor.data_range.size for tensor in tensors.values())
    for name, tensor, quant in plan:
        values = tensor.mmap_bytes().view(np.ndarray).view(_STORED_AS[tensor.dtype])
        values = values.reshape(tensor.shape)
        if count := heads.get(name.split(".")[-2]):
            values = _interleave(values, count)
        pieces = np.array_split(values, max(1, values.size // _PIECE_WEIGHTS))
        writer.write_tensor_data(np.concatenate([_quantise(piece, quant) for piece in pieces]))
        completed += tensor.data_range.size
        progress(completed, total)
    writer.close()


def _descriptions(folder: Path) -> list[Json]:
    return [json.loads((folder / name).read_bytes()) for name in DESCRIPTIONS]


def _rope(config: Json) -> Json:
    """Return the settings of the rotary embedding.

    Version 5 of transformers moved these settings into an object of their own.
    """
    return config.get("rope_parameters") or config


def _key_heads(config: Json) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(_key_heads(config))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float(_rope(config).get("rope_theta", 10_000)))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    tokens = [f"[PAD{index}]" for index in range(config["vocab_size"])]
    types = [gguf.TokenType.UNUSED] * len(tokens)
    for token, index in tokenizer["model"]["vocab"].items():
        tokens[index], types[index] = token, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        type_ = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], types[added["id"]] = added["content"], type_
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _quant_for(name: str, tensor: LocalTensor, weights: int) -> Quant:
    if len(tensor.shape) == 1 or tensor.shape[-1] % gguf.GGML_QUANT_SIZES[Quant.Q8_0][0]:
        return Quant.F32
    return Quant.Q4_0 if weights >= _FOUR_BITS_FROM and name.startswith("blk.") else Quant.Q8_0


def _interleave(values: np.ndarray[Any, Any], heads: int) -> np.ndarray[Any, Any]:
    """Reorder the rows of each attention head for llama.cpp.

    transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours.
    """
    halves = values.reshape(heads, 2, -1, *values.shape[1:])
    return halves.swapaxes(1, 2).reshape(values.shape)


def _quantise(values: np.ndarray[Any, Any], quant: Quant) -> np.ndarray[Any, Any]:
    if values.dtype == np.uint16:  # numpy has no bfloat16, which is the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return gguf.quantize(values.astype(np.float32, copy=False), quant)
