"""The single prompt: one unattended run, from arguments and stdin to an exit code.

`run` owns the daemon and the signals, and `output` owns stdout. Start-up time matters most here, so
it uses the blocking driver, and loads neither an event loop nor pydantic.
"""
