"""`lurus batch`: runs a file of prompts, each in a session of its own, in one daemon.

`command` parses `arguments`, reads the `prompts` and makes a `plan`. `runner` runs its jobs as a
fleet, and records each in `state` and `results`, which `output` and `junit` present. Jobs that need
a copy of the checkout get `worktrees`, and their changes come back as `patches`. The daemon makes
and applies both, so nothing here runs git.
"""
