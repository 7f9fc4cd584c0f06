"""Where an agent's work is reported for tracing. Unless `spans` is switched on, nothing is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

from lurus_server.agent.agent_context import AgentContext
from lurus_server.models.base import Reply

if TYPE_CHECKING:
    from lurus_protocol.events import Outcome
    from lurus_server.core.messages import ToolCallBlock, ToolResultBlock

    T = TypeVar("T")
    # A block that lasts as long as the work, and gives a function that takes its result.
    Span = AbstractContextManager[Callable[[T], None]]

_NOTHING = contextlib.nullcontext(lambda result: None)


class Tracer:
    def agent(self, context: AgentContext, name: str) -> Span[Outcome]:
        return _NOTHING

    def request(self, context: AgentContext) -> Span[Reply]:
        return _NOTHING

    def call(self, context: AgentContext, call: ToolCallBlock) -> Span[ToolResultBlock]:
        return _NOTHING


tracer = Tracer()
