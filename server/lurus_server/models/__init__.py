"""Sends a conversation to a model and streams its answer back.

`catalog` turns a name into a `Model` (see `base`), using `accounts` and `providers`. A `remote`
model encodes a `transcript` in one of the `formats`, sends it to an `endpoint` over `http`, and
reads the answer through `streaming` and `parsing`; `failures` classifies errors. `local` runs a
model on this machine, and `recording` records and replays, and `company` reaches clouds and renews
keys. `listing`, `served` and `prices` learn about models. It knows no tools, agents or sessions.
Whatever a plain request does not need is imported on first use.
"""
