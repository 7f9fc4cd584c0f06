"""Describes prompts, model requests and tool calls by OpenTelemetry's conventions for GenAI."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import trio
from opentelemetry import trace

from lurus_protocol import codec
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.tracing import Tracer
from lurus_server.core.conversation import Json, calls_of, map_text
from lurus_server.models.base import Reply

if TYPE_CHECKING:
    from lurus_protocol.common import Usage
    from lurus_protocol.events import Outcome
    from lurus_server.core.messages import Message, ToolCallBlock, ToolResultBlock

# Our names of providers, where the conventions have another.
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
}
_FINISH_REASONS = {"end": "stop", "length": "length", "refusal": "content_filter"}


class SpanTracer(Tracer):
    def __init__(self, tracer: trace.Tracer, *, with_content: bool) -> None:
        self._tracer = tracer
        self._with_content = with_content

    @contextlib.contextmanager
    def agent(self, context: AgentContext, name: str) -> Iterator[Callable[[Outcome], None]]:
        attributes = {**_of_model(context), "gen_ai.agent.name": name}
        with self._span("invoke_agent", name, attributes) as span:

            def end(outcome: Outcome) -> None:
                span.set_attributes(_of_usage(outcome["usage"]))
                if outcome["costUsd"] is not None:
                    span.set_attribute("lurus.cost_usd", outcome["costUsd"])
                if outcome["status"] != "success":
                    _fail(span, outcome["error"]["code"] if outcome["error"] else "cancelled")

            yield end

    @contextlib.contextmanager
    def request(self, context: AgentContext) -> Iterator[Callable[[Reply], None]]:
        attributes = _of_model(context)
        model = attributes["gen_ai.request.model"]
        with self._span("chat", model, attributes, trace.SpanKind.CLIENT) as span:
            if self._with_content:
                # Only what is new: the whole conversation in every span would grow as its square.
                messages = reversed(context.history.epoch.messages)
                new = list(itertools.takewhile(lambda each: each["role"] != "assistant", messages))
                self._content(span, context, "input.messages", list(map(_message, new[::-1])))

            def end(reply: Reply) -> None:
                reason = "tool_call" if calls_of(reply.content) else _FINISH_REASONS.get(reply.stop)
                span.set_attribute("gen_ai.response.finish_reasons", [reason or reply.stop])
                span.set_attributes(_of_usage(reply.usage))
                answer = _message({"role": "assistant", "content": reply.content})
                self._content(
                    span, context, "output.messages", [answer | {"finish_reason": reason}]
                )

            yield end

    @contextlib.contextmanager
    def call(
        self, context: AgentContext, call: ToolCallBlock
    ) -> Iterator[Callable[[ToolResultBlock], None]]:
        name = context.environment.secrets.mask(call["name"])[:64]  # a model may call any name
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call["id"]}
        with self._span(
            "execute_tool", name, attributes | {"gen_ai.tool.type": "function"}
        ) as span:
            self._content(span, context, "tool.call.arguments", call["input"])

            def end(result: ToolResultBlock) -> None:
                self._content(span, context, "tool.call.result", result["text"])
                if result["status"] != "success":
                    _fail(span, result["status"])

            yield end

    @contextlib.contextmanager
    def _span(
        self,
        operation: str,
        subject: str,
        attributes: Json,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> Iterator[trace.Span]:
        # An exception's text may quote a prompt or a file, so only its code is recorded.
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            kind=kind,
            attributes={"gen_ai.operation.name": operation, **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                usual = "cancelled" if isinstance(error, trio.Cancelled) else "internal"
                _fail(span, getattr(error, "code", usual))
                raise

    def _content(self, span: trace.Span, context: AgentContext, name: str, value: Any) -> None:
        if self._with_content:
            masked = map_text(value, context.environment.secrets.mask)
            text = masked if isinstance(masked, str) else codec.dumps(masked).decode()
            span.set_attribute(f"gen_ai.{name}", text)


def _fail(span: trace.Span, code: str) -> None:
    span.set_attribute("error.type", code)
    span.set_status(trace.StatusCode.ERROR)


def _of_model(context: AgentContext) -> Json:
    model = context.model_config.model
    return {
        "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
        "gen_ai.request.model": model.name.partition("/")[2] or model.name,
        "gen_ai.conversation.id": context.reporter.address["sessionId"],
    }


def _of_usage(usage: Usage) -> Json:
    """Return the token counts. Unlike ours, the conventions' input includes what was cached."""
    return {
        "gen_ai.usage.input_tokens": usage["totalTokens"] - usage["outputTokens"],
        "gen_ai.usage.output_tokens": usage["outputTokens"],
        "gen_ai.usage.cache_read.input_tokens": usage["cacheReadTokens"],
        "gen_ai.usage.cache_write.input_tokens": usage["cacheWriteTokens"],
    }


def _message(message: Message) -> Json:
    """Return a message in the conventions' form, without its images."""
    parts: list[Json] = []
    if message["role"] == "tool":
        id_, text = message["result"]["id"], message["result"]["text"]
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": id_, "response": text}],
        }
    for block in message["content"]:
        if block["type"] == "tool_call":
            id_, name, arguments = block["id"], block["name"], block["input"]
            parts.append({"type": "tool_call", "id": id_, "name": name, "arguments": arguments})
        elif block["type"] != "image":
            type_ = "text" if block["type"] == "text" else "reasoning"
            parts.append({"type": type_, "content": block["text"]})
    return {"role": message["role"], "parts": parts}
