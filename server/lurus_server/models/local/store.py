"""The GGUF file for a source: the user's own, or one that is made once and kept in the cache."""

from __future__ import annotations

import functools
import hashlib
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from lurus_server.core.files import make_private_folder, storing
from lurus_server.models.local.names import CHOICES, Progress, Repository, Source, failure

# Raise it when a conversion's result changes. Older results are then replaced.
FORMAT_VERSION = 1

_PREFERRED_QUANTS = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0")
_SHARD = r"-\d{5}-of-\d{5}"


def model_file(source: Source, cache: Path, progress: Progress) -> Path:
    """Return the model's GGUF file, which is fetched or converted if need be.

    Of several parts it is the first: llama.cpp finds the others.
    """
    if isinstance(source, Repository):
        return _cached(source, "", cache, progress, functools.partial(_fetch, source, progress))
    try:
        if source.is_file():
            return source
        files = sorted(path for path in source.iterdir() if path.is_file())
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    except OSError as error:
        raise failure(f"Cannot read {source}: {error.strerror}. {CHOICES}") from None
    chosen = choose_files([path.name for path in files], None, str(source))
    if _is_gguf(chosen[0]):
        return source / chosen[0]
    make = functools.partial(_convert, source, str(source), progress)
    return _cached(source, f"-{_digest(stamps)}", cache, progress, make)


def choose_files(names: list[str], quant: str | None, source: str) -> list[str]:
    """Return the parts of one GGUF model, or else the safetensors to convert."""
    models: dict[str, list[str]] = {}
    for name in sorted(filter(_is_gguf, names)):
        # These accompany a model: its eyes, its calibration data, its draft head.
        if not re.search(r"mmproj|(^|/)(imatrix|mtp-)", name, re.IGNORECASE):
            models.setdefault(re.sub(_SHARD, "", name), []).append(name)
    for wanted in [quant] if quant else _PREFERRED_QUANTS:
        ending = rf"(^|[-._/]){re.escape(wanted)}\.gguf$"
        if matches := [model for model in models if re.search(ending, model, re.IGNORECASE)]:
            return models[min(matches, key=len)]
    if len(models) == 1 and not quant:
        return next(iter(models.values()))
    if models:
        raise failure(
            f"Cannot tell which model of {source} is meant. Name a repository with :QUANT, or a "
            f"folder's file, out of: {', '.join(models)}."
        )
    if quant:
        raise failure(f"{source} has no GGUF files to choose from. Leave out :{quant}.")
    weights = [name for name in names if name.endswith(".safetensors") and "/" not in name]
    if not weights or not {"config.json", "tokenizer.json"} <= set(names):
        raise failure(
            f"{source} holds neither a GGUF file nor safetensors with config.json and "
            f"tokenizer.json. {CHOICES}"
        )
    return weights


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _cached(
    source: Source, stamp: str, cache: Path, progress: Progress, make: Callable[[Path], None]
) -> Path:
    """Return the cached model, making it first if it is missing.

    `make` fills a draft folder, which gets its final name only when it is whole.
    """
    label = re.sub(r"[^\w.-]", "-", str(source).rpartition("/")[2], flags=re.ASCII)[:80]
    folder = cache / "models" / f"{label}-{_digest(str(source))}"
    final, draft = folder / f"v{FORMAT_VERSION}{stamp}", folder / "draft"
    with storing(folder):
        make_private_folder(folder)
        with _locked(folder, progress):
            if not any(final.glob("*.gguf")):
                for stale in [path for path in folder.iterdir() if path.is_dir()]:
                    shutil.rmtree(stale)
                draft.mkdir()
                try:
                    make(draft)
                    shutil.rmtree(draft / "download", ignore_errors=True)
                    draft.rename(final)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
            return min(final.glob("*.gguf"))


def _locked(folder: Path, progress: Progress) -> AcquireReturnProxy[FileLock]:
    while True:
        try:
            return FileLock(folder / "lock").acquire(timeout=1)
        except Timeout:
            progress("Waiting for another lurus to fetch the model", 0, None)


def _fetch(repository: Repository, progress: Progress, draft: Path) -> None:
    from lurus_server.models.local import convert, hub

    downloads = draft / "download"
    chosen = choose_files(hub.list_files(repository), repository.quant, str(repository))
    if _is_gguf(chosen[0]):
        for name in chosen:
            path = hub.download(repository, name, downloads, progress)
            path.rename(draft / f"{path.stem}.gguf")
        return
    for name in convert.DESCRIPTIONS:
        hub.download(repository, name, downloads, None)
    convert.check(downloads, repository.id)  # before the gigabytes
    for name in chosen:
        hub.download(repository, name, downloads, progress)
    _convert(downloads, repository.id, progress, draft)


def _convert(folder: Path, name: str, progress: Progress, draft: Path) -> None:
    from lurus_server.models.local import convert

    convert.convert(folder, name, draft / "model.gguf", progress)
