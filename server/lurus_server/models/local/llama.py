"""Starts llama.cpp's own server, on threads of this process."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lurus_server.models.local.header import read_metadata
from lurus_server.models.local.names import failure

_WARNINGS = 2
# For the prompts of sessions that take turns. llama.cpp would grow to 8 GiB.
_PROMPT_CACHE_MIB = 1024


def load_library() -> Any:
    try:
        import xllamacpp
    except ImportError as error:
        raise failure(
            f"Cannot load llama.cpp: {error}. On Linux it needs the system's libgomp and libstdc++ "
            "(on Debian or Ubuntu: apt install libgomp1)."
        ) from None
    return xllamacpp


def serve(path: Path, key: str, context_window: int) -> tuple[Any, int]:
    """Return the running server, which stops when it is dropped, and its context window."""
    xllamacpp = load_library()
    metadata = read_metadata(path)
    trained = metadata.get(f"{metadata.get('general.architecture')}.context_length", context_window)
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.chat_template = template_for(metadata, path)
    params.n_ctx = min(context_window, trained)
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = _WARNINGS
    try:
        return xllamacpp.Server(params), params.n_ctx
    except RuntimeError:
        # llama.cpp has logged the cause, and the daemon quotes the end of that log.
        raise SystemExit(1) from None


def template_for(metadata: dict[str, Any], path: Path) -> str:
    """Return the chat template to use, or "" for the model's own.

    One that knows no tools would drop them silently.
    """
    own = metadata.get("tokenizer.chat_template", "")
    if "tools" in own or "tokenizer.chat_template.tool_use" in metadata:
        return ""
    if "<|im_start|>" in metadata.get("tokenizer.ggml.tokens", ()):
        return Path(__file__).with_name("chatml.jinja").read_text(encoding="utf-8")
    raise failure(
        f"The chat template of {path.name} has no place for tools. Name a model that was trained "
        "to call them, or use plain `local`."
    )
