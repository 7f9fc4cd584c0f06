"""Sets up OpenTelemetry's SDK from the usual `OTEL_*` variables."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from lurus_protocol import VERSION
from lurus_server.agent import tracing
from lurus_server.core.errors import log, start_logging
from lurus_server.secrets.masking import MASK
from lurus_server.secrets.values import MIN_SECRET_CHARS

_FLUSH_SECONDS = 1.5  # a collector that is down must not hold up the exit for longer
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OTLP = {
    "http/protobuf": "otlp_proto_http",
    "grpc": "otlp_proto_grpc",
    "http/json": "otlp_json_http",
}


@contextlib.contextmanager
def telemetry() -> Iterator[None]:
    """Trace the work of the block if the variables say so, and send the last spans after it."""
    names = _variable("OTEL_TRACES_EXPORTER") or "otlp"
    is_off = _variable("OTEL_SDK_DISABLED") == "true" or names == "none"
    shut_down = None
    if not is_off and find_spec("opentelemetry") and find_spec("opentelemetry.sdk"):
        start_logging(None, _without_headers)  # until the flags are read
        try:
            shut_down = _start(names)
        except Exception as error:  # tracing must never keep the work from being done
            log.warning(f"No spans are sent: {error}. Correct the OTEL_* variables.")
    try:
        yield
    finally:
        sending = threading.Thread(target=shut_down, daemon=True)
        sending.start()
        sending.join(_FLUSH_SECONDS)


def _start(names: str) -> Callable[[], None]:
    """Set up the SDK. The tasks that start later inherit the caller's trace."""
    from opentelemetry import context
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    from lurus_server.agent.spans import SpanTracer

    ours = Resource.create({"service.name": "lurus", "service.version": VERSION})
    # Not the global provider: libraries would add spans of their own to that, with content.
    provider = TracerProvider(
        resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
    )
    for name in map(str.strip, names.split(",")):
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    caller = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    context.attach(TraceContextTextMapPropagator().extract(caller))
    with_content = _variable(_CONTENT) in ("true", "span_only", "span_and_event")
    tracing.tracer = SpanTracer(provider.get_tracer("lurus", VERSION), with_content=with_content)
    return provider.shutdown


def _exporter(name: str) -> Any:
    if name == "otlp":
        protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        protocol = protocol or _variable("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        name = _OTLP.get(protocol, protocol)
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        return entry.load()()
    raise LookupError(f"no installed package provides {name}")


def _without_headers(line: str) -> str:
    """Mask the collector's key, since the SDK logs a header that it cannot read."""
    for name in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        # Word by word, because the log escapes quotes.
        words = re.findall(rf"[\w+/.~-]{{{MIN_SECRET_CHARS},}}", os.environ.get(name, ""))
        for word in sorted(words, key=len, reverse=True):
            line = line.replace(word, MASK)
    return line


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
