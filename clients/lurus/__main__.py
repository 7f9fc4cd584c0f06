"""Lets `python -m lurus` stand for the `lurus` command."""

from lurus.cli import main

raise SystemExit(main())
