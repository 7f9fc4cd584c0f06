"""lurus from Python: `run` for scripts, and `open_session` or `connect` under trio or asyncio.

The package also holds the `lurus` command. Each layer imports only those below it: `cli`; `chat`;
the clients `acp`, `api`, `batch`, `single` and `terminal`; `commands`; `shared`; `client`.

Every `lurus` command imports this package first, so each name is loaded on first use.
"""

TYPE_CHECKING = False  # `typing` itself is too slow for the start-up path
if TYPE_CHECKING:
    from lurus.api.client import Client, connect, open_session
    from lurus.api.options import ApprovalAnswer
    from lurus.api.result import PromptError, Result
    from lurus.api.script import run
    from lurus.api.session import Session
    from lurus.api.tools import Tool
    from lurus_protocol import VERSION as __version__
    from lurus_protocol import events
    from lurus_protocol.errors import LurusError
    from lurus_protocol.events import ApprovalRequest, Done, Event, QuestionRequest
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'lurus' has no attribute {name!r}")
        attribute = "VERSION" if name == "__version__" else name
        globals()[name] = getattr(__import__(_HOMES[name], fromlist=[attribute]), attribute)
        return globals()[name]

    def __dir__():
        return __all__


_HOMES = {
    "ApprovalAnswer": "lurus.api.options",
    "ApprovalRequest": "lurus_protocol.events",
    "Client": "lurus.api.client",
    "Done": "lurus_protocol.events",
    "Event": "lurus_protocol.events",
    "LurusError": "lurus_protocol.errors",
    "PromptError": "lurus.api.result",
    "QuestionRequest": "lurus_protocol.events",
    "Result": "lurus.api.result",
    "Session": "lurus.api.session",
    "Tool": "lurus.api.tools",
    "__version__": "lurus_protocol",
    "connect": "lurus.api.client",
    "events": "lurus_protocol",
    "open_session": "lurus.api.client",
    "run": "lurus.api.script",
}

__all__ = [
    "ApprovalAnswer", "ApprovalRequest", "Client", "Done", "Event", "LurusError", "PromptError",
    "QuestionRequest", "Result", "Session", "Tool", "__version__", "connect", "events",
    "open_session", "run",
]  # fmt: skip
