"""Lets `python -m lurus` stand for the `lurus` command."""

import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the working folder, where a project's module could stand in for any other

from lurus.cli import main

raise SystemExit(main())
