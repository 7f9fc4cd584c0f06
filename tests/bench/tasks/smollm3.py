"""Fetches SmolLM3-3B into a folder (8 GB), and converts it to `model.gguf` at Q4_0.

cd tests && uv run --extra local python -m bench.tasks.smollm3 FOLDER
"""

import argparse
from pathlib import Path
from unittest import mock

import gguf
from huggingface_hub import snapshot_download

from lurus_server.models.local import convert


class Writer(gguf.GGUFWriter):
    """The two names by which SmolLM3's file differs from one of SmolLM2."""

    def __init__(self, path, _architecture):
        super().__init__(path, "smollm3")

    def add_tokenizer_pre(self, _name):
        super().add_tokenizer_pre("smaug-bpe")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, files = parser.parse_args().folder, ["*.json", "*.safetensors"]
    snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=files, local_dir=folder)
    with mock.patch.object(gguf, "GGUFWriter", Writer):
        convert._write(folder, folder / "model.gguf", lambda *_: None)


if __name__ == "__main__":
    main()
