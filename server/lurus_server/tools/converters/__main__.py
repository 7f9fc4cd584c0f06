"""Converts standard input with the converter and the JSON options that the arguments give."""

import contextlib
import importlib
import json
import resource
import sys

MAX_MEMORY_BYTES = 2 << 30


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS, or a limit that is lower already
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    converter = importlib.import_module(f"{__package__}.{sys.argv[1]}")
    try:
        result = converter.convert(sys.stdin.buffer.read(), json.loads(sys.argv[2]))
    except Exception as error:  # the libraries raise all kinds over a damaged file
        result = {"error": str(error) or type(error).__name__}
    # A PDF's text can hold lone surrogates.
    sys.stdout.buffer.write(json.dumps(result, ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main()
