"""Runs the model's commands, and keeps those that go on in the background.

`shell.Shell` is the interface. `launcher` gives each command its sandbox and environment, `job`
follows it to its end, `jobs` keeps those in the background, `output` masks and bounds what it
prints, and `hints` explains a failure. Whether a command may run is decided before this.
"""
