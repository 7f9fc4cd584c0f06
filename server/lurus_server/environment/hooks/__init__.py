"""Runs the user's and the project's commands at the events of a session.

`hooks.Hooks` is the interface. `runner` runs one hook, and loads only in a session that has any.
`input` and `output` are what a hook reads and prints, and `variables` keeps what it exports.
"""
