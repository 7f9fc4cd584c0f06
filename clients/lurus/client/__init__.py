"""The client of the pipe protocol, on which every command and the Python API stand.

It owns the daemon's process and pipes, and imports nothing of ours but `lurus_protocol`. `process`
starts the daemon, `core` is the protocol without I/O, and the drivers `blocking` and `asynchronous`
join the two.

This file imports nothing, so that the daemon can be started before the codec loads.
"""
