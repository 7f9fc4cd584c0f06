"""Sends a conversation to a model and streams its answer back.

`catalog` turns a name into a `Model` (see `base`), using `accounts`, `credentials` and `providers`.
A `remote` model encodes the conversation in one of the `formats`, and sends it to an `endpoint`
over `http`; `failures` classifies errors, and `retry` says when to try again. `head_start` opens
the first connection while the daemon loads. `local` runs a model on this machine, `recording`
records and replays, and `company` reaches clouds and renews keys. `abilities`, `families`,
`listing` and `prices` know about models. Nothing here knows agents or sessions, or runs a tool.
"""
