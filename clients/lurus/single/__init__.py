"""The single prompt: one unattended run, from arguments and stdin to an exit code.

`run` owns the daemon and the signals. `detach` only starts a prompt, in a kept session. Start-up
time matters most here, so both use the blocking driver, and load no event loop or pydantic.
`attempts` runs the prompt several times, as a fleet.
"""
