"""Names, conversion and the cache of the embedded model, on a toy of random weights."""

import json

import gguf
import numpy as np
import pytest

from lurus_protocol.errors import LurusError
from lurus_server.models.abilities import abilities_of
from lurus_server.models.local import convert, names, server, store
from lurus_server.models.local.header import read_metadata
from lurus_server.models.local.llama import template_for
from lurus_server.models.local.names import Repository, source_of
from lurus_server.models.local.server import LocalServer
from lurus_server.tools.base import tool_spec

LETTERS = list(gguf.vocab.bytes_to_unicode().values())
TOKENS = ["<|im_start|>", "<|im_end|>", *LETTERS, "ab"]
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "vocab_size": len(TOKENS),
    "bos_token_id": 0,
    "eos_token_id": 1,
}
TOKENIZER = {
    "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
    "added_tokens": [{"id": n, "content": TOKENS[n], "special": True} for n in (0, 1)],
    "model": {"vocab": {token: n for n, token in enumerate(TOKENS)}, "merges": [["a", "b"]]},
}
SHAPES = {
    "embed_tokens": (len(TOKENS), 64),
    "norm": (64,),
    "layers.0.input_layernorm": (64,),
    "layers.0.post_attention_layernorm": (64,),
    "layers.0.self_attn.q_proj": (64, 64),
    "layers.0.self_attn.k_proj": (32, 64),
    "layers.0.self_attn.v_proj": (32, 64),
    "layers.0.self_attn.o_proj": (64, 64),
    "layers.0.mlp.gate_proj": (96, 64),
    "layers.0.mlp.up_proj": (96, 64),
    "layers.0.mlp.down_proj": (64, 96),
}
RANDOM = np.random.default_rng(0)
WEIGHTS = {name: RANDOM.uniform(-1, 1, shape).astype("<f4") for name, shape in SHAPES.items()}


def toy_files(dtype="BF16", **config):
    header, body = {}, b""
    for name, values in WEIGHTS.items():
        data = {
            "F32": values,
            "F16": values.astype("<f2"),
            "BF16": values.view("<u2")[..., 1::2],
        }[dtype].tobytes()
        offsets = [len(body), len(body := body + data)]
        entry = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        header[f"model.{name}.weight"] = entry
    head = json.dumps(header).encode()
    return {
        "config.json": json.dumps(CONFIG | config).encode(),
        "tokenizer.json": json.dumps(TOKENIZER).encode(),
        "model.safetensors": len(head).to_bytes(8, "little") + head + body,
    }


def saved(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def quiet(label, completed, total):
    pass


def kept_files(cache):
    found = (path for path in cache.rglob("*") if path.is_file() and path.name != "lock")
    return ["/".join(path.relative_to(cache).parts[2:]) for path in found]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("name", "source", "small"),
    [
        ("", Repository("unsloth/Qwen3.5-4B-GGUF", "Q4_K_M"), False),
        ("small", Repository("HuggingFaceTB/SmolLM2-360M-Instruct", None), True),
        ("acme/SmolLM2-GGUF:q8_0", Repository("acme/SmolLM2-GGUF", "Q8_0"), True),
        ("models/mine", Repository("models/mine", None), False),
        ("./models/mine", "models/mine", False),
        ("models/a.gguf", "models/a.gguf", False),
        ("~/models/a.gguf", "models/a.gguf", False),
    ],
)
def test_the_spelling_of_a_name_decides_its_source(tmp_path, monkeypatch, name, source, small):
    (saved(tmp_path / "models", {"a.gguf": b""}) / "mine").mkdir()
    (tmp_path / "small").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    found = source_of(name)
    assert found == (tmp_path / source if isinstance(source, str) else source)
    assert names.is_small(found) == small
    assert source_of(str(found)) == found


@pytest.mark.parametrize("name", ["tiny", "a/b/c", "./gone.gguf", "a/b:", "a\0b"])
def test_an_unknown_name_is_refused_at_once(cache, name):
    with pytest.raises(LurusError, match="Use local, local/small") as caught:
        LocalServer(name, cache, None)
    assert caught.value.code == "local_model_failed"


def test_a_missing_extra_is_named(cache, monkeypatch):
    monkeypatch.setattr(server, "find_spec", lambda module: None)
    with pytest.raises(LurusError, match="--extra local"):
        LocalServer("small", cache, None)


GGUFS = ["m-Q8_0.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m-BF16.gguf", "mmproj-F16.gguf"]
SHARDS = ["Q6_K/m-Q6_K-00001-of-00002.gguf", "Q6_K/m-Q6_K-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    ("files", "quant", "chosen"),
    [
        (GGUFS, None, ["m-Q4_K_M.gguf"]),
        (GGUFS, "UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (GGUFS + SHARDS[::-1], "Q6_K", SHARDS),
        (["m.q8_0.gguf", "m.f16.gguf", "model.safetensors"], None, ["m.q8_0.gguf"]),
        (["only.gguf", "mmproj.gguf"], None, ["only.gguf"]),
        ([*toy_files(), "old/model.safetensors"], None, ["model.safetensors"]),
    ],
)
def test_files_are_chosen(files, quant, chosen):
    assert store.choose_files(files, quant, "acme/toy") == chosen


@pytest.mark.parametrize(
    ("files", "quant", "message"),
    [
        (GGUFS, "F16", "out of: m-BF16.gguf, m-Q4_K_M.gguf"),
        (["a.gguf", "b.gguf"], None, "out of: a.gguf, b.gguf"),
        (list(toy_files()), "Q8_0", "Leave out :Q8_0"),
        (["config.json", "pytorch_model.bin"], None, "neither a GGUF file nor safetensors"),
    ],
)
def test_no_file_is_guessed(files, quant, message):
    with pytest.raises(LurusError, match=message):
        store.choose_files(files, quant, "acme/toy")


@pytest.mark.parametrize(
    ("dtype", "four_bits_from", "quant", "error"),
    [("BF16", 1e9, "Q8_0", 0.02), ("F16", 1e9, "Q8_0", 0.01), ("F32", 0, "Q4_0", 0.13)],
)
def test_conversion_keeps_the_weights(tmp_path, monkeypatch, dtype, four_bits_from, quant, error):
    monkeypatch.setattr(convert, "_FOUR_BITS_FROM", four_bits_from)
    monkeypatch.setattr(convert, "_PIECE_WEIGHTS", 500)
    convert.convert(saved(tmp_path, toy_files(dtype)), "toy", tmp_path / "m.gguf", quiet)
    reader = gguf.GGUFReader(tmp_path / "m.gguf")
    tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in reader.tensors}
    paired = [head * 16 + row + half for head in range(4) for row in range(8) for half in (0, 8)]
    expected = {
        "token_embd": WEIGHTS["embed_tokens"],
        "output_norm": WEIGHTS["norm"],
        "blk.0.attn_q": WEIGHTS["layers.0.self_attn.q_proj"][paired],
        "blk.0.attn_k": WEIGHTS["layers.0.self_attn.k_proj"][paired[:32]],
        "blk.0.attn_v": WEIGHTS["layers.0.self_attn.v_proj"],
        "blk.0.ffn_down": WEIGHTS["layers.0.mlp.down_proj"],
    }
    for name, values in expected.items():
        found = gguf.dequantize(tensors[name].data, tensors[name].tensor_type)
        np.testing.assert_allclose(found, values, atol=error)
    assert tensors["blk.0.attn_q"].tensor_type.name == quant
    fields = {key: field.contents() for key, field in reader.fields.items() if key[:4] != "GGUF"}
    assert read_metadata(tmp_path / "m.gguf") == fields
    assert fields["tokenizer.ggml.tokens"] == TOKENS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (toy_files(model_type="gpt2"), "its architecture is gpt2"),
        (toy_files(rope_scaling={"factor": 8}), "scaled positions"),
        (toy_files(rope_parameters={"rope_type": "yarn"}), "scaled positions"),
        (toy_files(quantization_config={"bits": 4}), "quantised"),
        ({"tokenizer.json": b'{"pre_tokenizer": null}'}, "tokenizer is of another kind"),
        ({"config.json": b"{"}, "damaged or unusual"),
        ({"config.json": b"[]"}, "damaged or unusual"),
        ({"model.safetensors": toy_files()["model.safetensors"][:-9]}, "damaged or unusual"),
    ],
)
def test_what_cannot_be_converted_is_refused_and_leaves_nothing(tmp_path, cache, files, message):
    with pytest.raises(LurusError, match=message):
        store.model_file(saved(tmp_path / "toy", toy_files() | files), cache, quiet)
    assert kept_files(cache) == []


def test_a_folder_is_converted_again_only_when_it_changes(tmp_path, cache):
    folder, heard = saved(tmp_path / "toy", toy_files()), []
    first = store.model_file(folder, cache, quiet)
    assert (store.model_file(folder, cache, lambda *report: heard.append(report)), heard) == (
        first,
        [],
    )
    second = store.model_file(saved(folder, toy_files(max_position_embeddings=512)), cache, quiet)
    assert read_metadata(second)["llama.context_length"] == 512
    assert list(cache.rglob("*.gguf")) == [second]


def test_a_template_never_drops_tools_silently(tmp_path):
    assert template_for({"tokenizer.chat_template": "{% if tools %}"}, tmp_path) == ""
    assert "<tool_call>" in template_for({"tokenizer.ggml.tokens": TOKENS}, tmp_path)
    with pytest.raises(LurusError, match="no place for tools"):
        template_for({"tokenizer.chat_template": "[INST]"}, tmp_path)


def test_a_small_model_gets_few_tools_and_only_required_parameters():
    text = {"type": "string", "description": "A long explanation."}
    read = tool_spec("Read", "Long.", {"file_path": text}, {"limit": {"type": "integer"}})
    small = abilities_of("local/small", small=True)
    (short,) = small.offered([read, tool_spec("Bash", "Long.", {"command": text})])
    assert short == tool_spec("Read", short["description"], {"file_path": {"type": "string"}})
