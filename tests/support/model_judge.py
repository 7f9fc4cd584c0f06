"""What a provider would refuse: by the official SDKs' request types, and by rules of history."""

import collections.abc
import functools
import importlib
import json
import re
import threading
import types
import typing
from typing import get_origin

from typing_extensions import get_type_hints, is_typeddict

_REQUEST_TYPES = {
    "openai-chat": ("openai.types.chat.completion_create_params", "CompletionCreateParams"),
    "openai": ("openai.types.responses.response_create_params", "ResponseCreateParams"),
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParams"),
}
_IMPORTING = threading.Lock()
_PORTABLE = re.compile(r"[\w-]{1,64}", re.ASCII)


class Violation(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise Violation(rule)


def judge(request, extensions, thought_before):
    """Raises Violation.

    `extensions` are keys that a compatible server takes beyond the SDK's. `thought_before` holds
    a (digest, call id) for each call that came with thinking.
    """
    module, name = _REQUEST_TYPES[request.api]
    with _IMPORTING:
        shape = getattr(importlib.import_module(module), f"{name}Streaming")
    if problem := mismatch(request.body, shape, "body", extensions):
        raise Violation(problem[1])
    require(all(map(_PORTABLE.fullmatch, request.tools)), f"bad tool name in {request.tools}")
    require(len(set(request.tools)) == len(request.tools), "tool names repeat")
    require(request.body.get("tools") != [], "tools is empty")
    require(request.parts, "the history is empty")
    require(request.parts[-1].kind in ("user", "image", "result"), "the assistant spoke last")
    _check_calls(request)
    _check_thinking(request, thought_before)
    {"openai-chat": _chat, "openai": _responses, "anthropic": _anthropic}[request.api](request)


@functools.cache
def _fields(shape):
    marked = get_type_hints(shape, include_extras=True)
    required = {key for key, hint in marked.items() if get_origin(hint) is typing.Required}
    return get_type_hints(shape), required


def mismatch(value, shape, path, extensions=()):
    """None if `value` has the type `shape`; else how close it came, and what is wrong.

    pydantic would check the SDKs' `Iterable` fields lazily, and would pass unknown keys.
    """
    origin, arguments = get_origin(shape), typing.get_args(shape)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in arguments:
            if not (problem := mismatch(value, option, path, extensions)):
                return None
            problems.append(problem)
        return max(problems)
    if is_typeddict(shape) and isinstance(value, dict):
        return _object_mismatch(value, shape, path, extensions)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if not isinstance(value, list):
            return 0, f"{path} is no list"
        found = (mismatch(v, arguments[0], f"{path}[{n}]", extensions) for n, v in enumerate(value))
        return next(filter(None, found), None)
    if origin is typing.Literal:
        fits = value in arguments
    else:
        kind = (int, float) if shape is float else origin or shape
        fits = not is_typeddict(shape) and isinstance(value, kind)
    return None if fits else (0, f"{path} is {value!r:.80}, not {shape!s:.200}")


def _object_mismatch(value, shape, path, extensions):
    hints, required = _fields(shape)
    for tag in ("type", "role"):
        if tag in value and tag in hints and mismatch(value[tag], hints[tag], path):
            return 0, f"{path}.{tag} is {value[tag]!r}"
    if missing := required - value.keys():
        return 1, f"{path} lacks {sorted(missing)}"
    if unknown := value.keys() - hints.keys() - set(extensions):
        return 2, f"{path} has the unknown keys {sorted(unknown)}"
    for key in value.keys() & hints.keys():
        if problem := mismatch(value[key], hints[key], f"{path}.{key}", extensions):
            return problem[0] + 3, problem[1]
    return None


def _check_calls(request):
    seen, waiting, answering = set(), set(), False
    for part in request.parts:
        if part.kind == "result":
            require(part.id in waiting, f"the result {part.id} answers no open call")
            waiting.remove(part.id)
            answering = bool(waiting)
        elif part.kind == "user" or (answering and part.kind != "image"):
            require(not waiting, f"the calls {waiting} are not answered at once")
        elif part.kind == "call":
            require(_PORTABLE.fullmatch(part.id), f"bad call id {part.id!r}")
            require(part.id not in seen, f"the call id {part.id} repeats")
            require(isinstance(json.loads(part.text), dict), "arguments are no JSON object")
            seen.add(part.id)
            waiting.add(part.id)
    require(not waiting, f"the calls {waiting} are not answered")


def _check_thinking(request, thought_before):
    start, thought, last_call = None, False, None
    for part in request.parts:
        if part.kind not in ("thinking", "text", "call"):
            start, thought = None, False
            last_call = None if part.kind == "user" else last_call
            continue
        start = part.position if start is None else start
        if part.kind == "call":
            last_call = (start, part.id, thought)
        elif part.kind == "thinking":
            thought = True
            require(
                request.api == "openai-chat" or part.id == request.signature(part.text, start),
                "a thinking block is changed, or bound to a different conversation",
            )
    if last_call and thought_before and not last_call[2]:
        key = (request.digest(last_call[0]), last_call[1])
        require(key not in thought_before, "the thinking before a call is not echoed")


def _chat(request):
    waiting = 0
    for message in request.history:
        require(message.get("tool_calls") != [], "tool_calls is empty")
        require((message["role"] == "tool") == (waiting > 0), "results must follow their calls")
        waiting = waiting - 1 if waiting else len(message.get("tool_calls", []))
        if message["role"] == "assistant":
            require(message.get("content") or waiting, "an assistant message is empty")


def _responses(request):
    kinds = [item.get("role") or item["type"] for item in request.history]
    for item, following in zip(request.history, [*kinds[1:], None], strict=True):
        if item.get("type") == "reasoning":
            rule = "a reasoning item lacks its following item"
            require(
                following in ("reasoning", "assistant", "function_call", "web_search_call"), rule
            )


def _anthropic(request):
    body = request.body
    require(request.headers.get("anthropic-version"), "anthropic-version is missing")
    require(request.history[0]["role"] == "user", "the first message is not the user's")
    require(request.raw.count(b'"cache_control":') <= 4, "over four cache breakpoints")
    if (budget := body.get("thinking", {}).get("budget_tokens")) is not None:
        require(1024 <= budget < body["max_tokens"], "budget_tokens is out of range")
    previous = []
    for message in request.history:
        require(message["content"], "a message is empty")
        blocks = [] if isinstance(message["content"], str) else message["content"]
        require(all(block.get("text", "x").strip() for block in blocks), "a text block is blank")
        for block in blocks:
            if block.get("is_error") and isinstance(block["content"], list):
                kinds = {part["type"] for part in block["content"]}
                require(kinds == {"text"}, "a result with is_error holds more than text")
        calls = {block["id"] for block in previous if block["type"] == "tool_use"}
        results = {block.get("tool_use_id") for block in blocks[: len(calls)]}
        require(calls == results, "results must open the message after their calls")
        previous = blocks
