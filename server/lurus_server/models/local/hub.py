"""Downloads from Hugging Face, with its failures turned into advice."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

from lurus_server.models.local.names import Progress, Repository, failure


def list_files(repository: Repository) -> list[str]:
    with _explaining(repository):
        files = huggingface_hub.model_info(repository.id).siblings
    return [file.rfilename for file in files or ()]


def download(repository: Repository, name: str, folder: Path, progress: Progress | None) -> Path:
    bar = reporting_bar(f"Downloading {repository.id}/{name}", progress)
    with _explaining(repository):
        path = huggingface_hub.hf_hub_download(
            repository.id, name, local_dir=folder, tqdm_class=bar
        )
    return Path(path)


def reporting_bar(label: str, progress: Progress | None) -> type[tqdm]:
    """Return a class of progress bars that report to `progress` and draw nothing.

    The library tells of progress in no other way.
    """

    class Bar(tqdm):
        """A bar that only counts."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
            self.update(0)

        def update(self, n: float | None = 1) -> None:
            self.n += int(n or 0)
            if progress is not None:
                progress(label, self.n, self.total)

        def update_transfer(self, *_: object, **__: object) -> None:
            """Do nothing.

            Without these two, a download through Xet makes a second bar for network bytes.
            """

        set_transfer_postfix_str = update_transfer

    return Bar


@contextlib.contextmanager
def _explaining(repository: Repository) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the library passes on those of its HTTP client and of Xet
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise failure(
                f"Hugging Face answered {status} for {repository.id}. Check the spelling; for a "
                "private or gated model, set HF_TOKEN; for a folder of yours, begin with local/./"
            ) from None
        raise failure(
            f"Cannot download {repository.id}: {str(error).rstrip('.') or type(error).__name__}. "
            "Check the network and the free disk space, then try again."
        ) from None
