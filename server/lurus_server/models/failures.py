"""A provider's refusal, as one of the protocol's errors."""

from __future__ import annotations

import contextlib
import math
import re
import time
from typing import TYPE_CHECKING, Any

from lurus_protocol import codec
from lurus_server.models.base import ModelError
from lurus_server.models.rate_limits import rate_limits, seconds_in, wait_for_spent

if TYPE_CHECKING:
    from lurus_protocol.common import ErrorCode

MAX_ERROR_BYTES = 64 * 1024
_QUOTED_CHARS = 1000

_BILLING = (
    "insufficient_quota", "credit_balance_exhausted", "credit balance is too low",
    "enforced_spend_limit_reached", "billing_error", "billing_hard_limit", "insufficient balance",
    "budget has been exceeded", "budget_exceeded",  # LiteLLM
    "api usage limits",  # Anthropic, with a 400
    "key limit exceeded",  # OpenRouter, with a 403
)  # fmt: skip
_OVERFLOW = (
    "context_length_exceeded", "exceeds the context window", "prompt is too long",
    "exceed context limit", "request_too_large", "maximum context length", "input token count",
    "too large for model with", "exceed_context_size_error", "exceeds the available context size",
    "prompt too long", "no user query found", "maximum prompt length",
    "context window exceeded", "contextwindowexceeded",  # LiteLLM
    "greater than the context length", "context the overflows",  # LM Studio
    "reduce the length of the messages",  # Groq
    "input is too long",  # Bedrock
    "exceeded model token limit",  # Kimi
    "is longer than the model", "`max_new_tokens` must be <=",  # Together
    "exceeds the context length",  # Ollama
    "too_many_prompt_tokens",  # Perplexity
    "prompt exceeds max length", "model_context_window_exceeded",  # Z.ai
    "maximum allowed input length",  # OpenRouter
    "model_max_prompt_tokens_exceeded", "prompt token count of",  # GitHub Copilot
    "context window exceeds limit",  # MiniMax
    "range of input length should be",  # DashScope
    "context length exceeded", "but the configured context size", "maximum model length",
)  # fmt: skip
# Gemini and xAI say so with a 400.
_BAD_KEY = ("api key not valid", "api_key_invalid", "valid api key", "incorrect api key")
_NO_MODEL = (
    "model_not_found", "is not a valid model id", "invalid model name", "invalid_model",
    "model identifier is invalid",
)  # fmt: skip
# The server parses the model's calls itself, and found one wrong: Groq, and Ollama.
_BAD_CALL = ("tool_use_failed", "error parsing tool call")
_WAIT = r"(?:retrydelay\W+|(?:try again|retry) (?:in|after) )((?:[\d.]{1,16} ?[a-z]+ ?){1,3})"
# An error inside a stream has no status of its own, only a name.
_STATUS_BY_NAME = {
    "rate_limit": 429, "authentication_error": 401, "invalid_api_key": 401,
    "permission_error": 403, "not_found": 404, "invalid_request": 400, "invalid_prompt": 400,
    "invalid_image": 400, "_policy": 400, "overloaded": 529, "throttlingException": 429,
    "validationException": 400, "serviceUnavailableException": 503,
}  # fmt: skip
REMEDIES: dict[ErrorCode, str] = {
    "auth_failed": "Check the key: LURUS_API_KEY if it is set, or else run `lurus login`.",
    "billing": "Check the account's credit and spending limits.",
    "rate_limited": "Try again later.",
    "context_overflow": "Compact the session, or start a new one.",
    "model_not_found": "Check the name with `lurus models`, and that the address ends in /v1.",
    "model_unavailable": "Try again later.",
    "model_rejected": "Check the model and its provider's settings.",
}


class Refusal(ModelError):
    """An error that the provider sent."""

    detail = ""  # its message for people
    text = ""  # all of it, in lower case

    def mentions(self, words: tuple[str, ...]) -> bool:
        return any(word in self.text for word in words)


def broken(cause: str) -> ModelError:
    return ModelError("stream_broken", f"The model's answer broke off: {cause}.", retryable=True)


def http_failure(status: int, headers: dict[str, str], body: str) -> ModelError:
    if 300 <= status < 400:
        place = plain(headers.get("location", "another address").partition("?")[0])
        problem = (
            f"The provider redirects to {place} (HTTP {status}), and a key follows no redirect"
        )
        return ModelError("model_rejected", f"{problem}. If that is right, set it as the address.")
    if status == 407:
        problem = "The proxy wants a user name and password (HTTP 407). Put them in HTTP_PROXY."
        return ModelError("connection_failed", problem)
    try:
        parsed = codec.loads(body)
    except ValueError:
        parsed = None
    error = _refusal(status, f"HTTP {status}", _detail(parsed) or body, body)
    _add_limits(error, _quoted_headers(parsed) | headers)
    if (wait := _retry_after(headers)) is not None:
        error.retry_after = wait
    if error.code not in ("billing", "context_overflow"):
        wish = headers.get("x-should-retry", "")
        error.retryable = {"true": True, "false": False}.get(wish, error.retryable)
    return error


def stream_failure(error: Any) -> ModelError:
    """Convert the `error` object of an event to a ModelError."""
    whole = codec.dumps(error).decode()
    code = error.get("code") if isinstance(error, dict) else None
    named = (status for name, status in _STATUS_BY_NAME.items() if name in whole)
    status = code if isinstance(code, int) and 400 <= code < 600 else next(named, 500)
    refusal = _refusal(status, "an error", _detail(error) or whole, whole)
    _add_limits(refusal, _quoted_headers({"error": error}))
    return refusal


def _add_limits(error: ModelError, headers: dict[str, str]) -> None:
    error.limits = limits = rate_limits(headers)
    # A limit may have room long before it resets, so a wait that the message names comes first.
    if error.code == "rate_limited" and error.retry_after is None:
        error.retry_after = wait_for_spent(limits)


def _quoted_headers(body: Any) -> dict[str, str]:
    """Return the headers that OpenRouter puts inside an error."""
    for key in ("error", "metadata", "headers"):
        body = body.get(key) if isinstance(body, dict) else None
    items = body.items() if isinstance(body, dict) else ()
    return {name.lower(): value for name, value in items if isinstance(value, str)}


def _refusal(status: int, label: str, detail: str, whole: str) -> Refusal:
    text = whole.lower()
    code = _code(status, text)
    detail = plain(detail)
    quoted = f": {detail.rstrip('.')}" if detail else ""
    error = Refusal(
        code,
        f"The provider answered with {label}{quoted}. {REMEDIES[code]}",
        retryable=code in ("rate_limited", "model_unavailable"),
    )
    # A gateway's error page speaks of images and signatures for its own reasons.
    error.detail, error.text = detail, "" if text.lstrip().startswith("<") else text
    if error.mentions(_BAD_CALL):
        error.message = f"The provider refused the model's tool call{quoted}. Try another model."
        error.advice = f"Your tool call was refused and not run{quoted}. Correct it."
        error.retryable, error.retry_after = True, 0
    elif error.retryable:
        error.outage = status in (429, 502, 503, 504, 529) or "overloaded" in text
        error.retry_after = _stated_wait(error.text)
    return error


def _stated_wait(text: str) -> float | None:
    """Return the wait that a message names: `retryDelay: "48s"`, "try again in 1m2.5s"."""
    found = re.search(_WAIT, text)
    return seconds_in(found[1]) if found else None


def plain(text: str) -> str:
    """Return `text` on one short line, with nothing that a terminal would obey."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", "", " ".join(codec.clean(text).split()))
    # At a space, since part of a key would escape masking.
    return text[:_QUOTED_CHARS].rpartition(" ")[0] + " …" if len(text) > _QUOTED_CHARS else text


def _code(status: int, text: str) -> ErrorCode:
    if status == 402 or any(words in text for words in _BILLING):
        return "billing"
    if status == 429:
        return "rate_limited"
    if status == 413 or any(words in text for words in _OVERFLOW):
        return "context_overflow"
    if status in (401, 403) or any(words in text for words in _BAD_KEY):
        return "auth_failed"
    if status == 404 or any(words in text for words in _NO_MODEL):
        return "model_not_found"
    return "model_unavailable" if status in (408, 409) or status >= 500 else "model_rejected"


def _detail(body: Any) -> str:
    """Return the message for people, from wherever this server keeps it."""
    for _ in range(4):
        if isinstance(body, list) and body:
            body = body[0]
        elif isinstance(body, dict):
            metadata = body.get("metadata")
            if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's upstream error
                parts = (body.get("message"), metadata["raw"])
                return ": ".join(map(str, parts)) if not codec.too_deep(parts) else ""
            body = body.get("error") or body.get("message") or body.get("detail")
    return body if isinstance(body, str) else ""


def _retry_after(headers: dict[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    if "retry-after" in headers:
        from email.utils import parsedate_to_datetime

        with contextlib.suppress(ValueError, OverflowError):
            return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
