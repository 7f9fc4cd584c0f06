"""What the agent needs of a model, whichever provider serves it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.common import Effort, Usage
    from lurus_protocol.events import RateLimit
    from lurus_server.core.conversation import Epoch
    from lurus_server.core.messages import AssistantBlock
    from lurus_server.models.abilities import Abilities


class ModelError(LurusError):
    """A failed request."""

    outage = False  # the provider is busy or down, which passes and costs nothing
    advice = ""  # for the model, whose answer was at fault
    received = 0  # characters of the answer that had come
    limits: Sequence[RateLimit] = ()  # what the refusal says of the account's rate limits


class Options(NamedTuple):
    """What a request depends on, besides the conversation."""

    thinking: bool = True
    effort: Effort = "high"
    max_mode: bool = False
    chosen: frozenset[str] = frozenset()  # the settings that the user set; only these earn a notice
    cache_key: str = ""  # stable for one conversation
    root: str = "/"  # the session's project, which a recording must not depend on
    mask: Callable[[str], str] = str  # hides that project's secrets in a recording
    web_search: bool = False
    must_call: bool = False  # the answer is to be a tool call, where the format can insist

    @property
    def reasoning_is_chosen(self) -> bool:
        return not self.chosen.isdisjoint(("thinkingMode", "effort"))


Stop = Literal["end", "length", "refusal", "pause"]  # the last, between a provider's own searches


class Reply(NamedTuple):
    """A whole answer. With `stop` other than `end` it holds no tool calls."""

    content: list[AssistantBlock]
    stop: Stop
    usage: Usage
    cost: float | None = None  # where `usage` alone does not tell it
    cut_call: bool = False  # whether the answer stopped in a tool call, which was dropped


class Listener(Protocol):
    """The receiver of an arriving answer. Waiting in `text` or `thinking` is back-pressure."""

    async def text(self, fragment: str) -> None: ...

    async def thinking(self, fragment: str) -> None: ...

    def notice(self, code: str, message: str) -> None:
        """Tell the user something. A session passes each notice on only once."""

    def progress(self, label: str, completed: int, total: int | None) -> None: ...

    def rate_limits(self, limits: Sequence[RateLimit]) -> None: ...

    def silent(self, seconds: float) -> None:
        """Hear, once in a request, that the answer has made no progress for this long."""


class Model(Protocol):
    """A model that answers conversations, whether remote, embedded or replayed."""

    name: str  # PROVIDER/NAME
    provider: str
    abilities: Abilities

    @property
    def acts_as(self) -> str:
        """Return the PROVIDER/NAME by which its tools and the price of its cache are known.

        It differs from `name` in a replay, and for Ollama under another name.
        """

    async def stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        """Make one request, with no retry. Raises ModelError."""

    def context_window(self, options: Options) -> int:
        """Return how many input tokens a request may hold, by what is known so far."""

    async def cost(self, usage: Usage) -> float | None:
        """Return the cost in US dollars, or None where the price is unknown."""
