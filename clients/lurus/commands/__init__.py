"""The commands that manage lurus, one in each module.

Each sends a few requests to a daemon with no session, through the blocking driver, and prints the
result. The daemon reads and writes the settings, keys and sessions. `common` holds what the
commands share. The terminal chat and ACP reuse the dialogue of `login`.
"""
