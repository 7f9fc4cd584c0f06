"""lurus from Python: `run` for scripts, and `open_session` or `connect` under trio or asyncio.

The package also holds the `lurus` command. Each layer imports only those below it: `cli`; `chat`;
the clients `acp`, `api`, `batch`, `review`, `single` and `terminal`; `commands`; `shared`;
`client`.

Every `lurus` command imports this package first, so each name is loaded on first use.
"""

TYPE_CHECKING = False  # `typing` itself is too slow for the start-up path
if TYPE_CHECKING:
    from lurus.api.client import Client, Session, connect, open_session
    from lurus.api.options import ApprovalAnswer
    from lurus.api.prompts import OpenPrompt
    from lurus.api.result import PromptError, Result
    from lurus.api.script import run
    from lurus.api.tools import Tool
    from lurus_protocol import VERSION as __version__
    from lurus_protocol import events
    from lurus_protocol.errors import LurusError
    from lurus_protocol.events import ApprovalRequest, Done, Event, QuestionRequest
else:

    def __getattr__(name):
        attribute = "VERSION" if name == "__version__" else name
        for module, names in _HOMES.items():
            if name in names:
                return getattr(__import__(module, fromlist=[attribute]), attribute)
        raise AttributeError(f"module 'lurus' has no attribute {name!r}")

    def __dir__():
        return __all__


_HOMES = {
    "lurus.api.client": ["Client", "Session", "connect", "open_session"],
    "lurus.api.options": ["ApprovalAnswer"],
    "lurus.api.prompts": ["OpenPrompt"],
    "lurus.api.result": ["PromptError", "Result"],
    "lurus.api.script": ["run"],
    "lurus.api.tools": ["Tool"],
    "lurus_protocol": ["__version__", "events"],
    "lurus_protocol.errors": ["LurusError"],
    "lurus_protocol.events": ["ApprovalRequest", "Done", "Event", "QuestionRequest"],
}

__all__ = [
    "ApprovalAnswer", "ApprovalRequest", "Client", "Done", "Event", "LurusError", "OpenPrompt",
    "PromptError", "QuestionRequest", "Result", "Session", "Tool", "__version__", "connect",
    "events", "open_session", "run",
]  # fmt: skip
