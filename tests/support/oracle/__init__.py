"""The parts of tests/soak/test_oracle.py. None of them imports the server.

`actions` makes projects and random things to do to them, an `actor` has a real daemon do those one
by one, and the `ledger` reads every file after each and holds lurus's reports to what it saw.
`patches` does the same for worktrees.
"""
