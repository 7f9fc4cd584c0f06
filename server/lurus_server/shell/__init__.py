"""Runs the model's commands, and keeps those that go on in the background.

`shell.Shell` is the interface. `launcher` gives each command its sandbox and environment, `job`
follows it to its end, `output` masks and bounds what it prints, and `hints` explains a failure.
Whether a command may run at all is decided before it gets here.
"""
