"""Calls a tool in this process, without the gate."""

from lurus_server.tools.base import Call


def bare_call(input_, **needed):
    """A call that brings only what the test names."""
    nothing = dict.fromkeys(("files", "environment", "reporter", "grants"))
    return Call(**{"id": "t", "input": input_, "mode": "agent", **nothing, **needed})
