"""Spans, as an OTLP receiver on loopback gets them."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lurus_server.secrets.masking import MASK
from support.model_server import Call, HttpError, Reply

service = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2")
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SECRET = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


@pytest.fixture
def receiver(scratch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.posts.append((self.path, self.headers, body))
            for group in service.ExportTraceServiceRequest.FromString(body).resource_spans:
                server.resource = attributes(group.resource)
                server.spans += [span for scope in group.scope_spans for span in scope.spans]
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.spans = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        scratch.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def test_a_prompt_is_a_tree_under_the_callers_span_with_no_content(scratch, model, receiver):
    scratch.write("private.txt", "confidential")
    model.play(
        HttpError(500, "confidential", {"retry-after": "0"}),
        Call("Agent", {"prompt": "confidential"}),
        Call("Read", {"file_path": "private.txt"}),
        "confidential",
        Reply("confidential", usage=(100, 7), cached=60),
    )
    env = {"TRACEPARENT": f"00-{TRACE}-{PARENT}-01", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a"}
    assert scratch.run("chat", "--trust", "confidential", env=env).returncode == 0

    spans = sorted(receiver.spans, key=lambda span: span.start_time_unix_nano)
    names = {span.span_id.hex(): span.name for span in spans} | {PARENT: "caller"}
    assert [(names[span.parent_span_id.hex()], span.name) for span in spans] == [
        ("caller", "invoke_agent lurus"),
        ("invoke_agent lurus", "chat scripted"),
        ("invoke_agent lurus", "chat scripted"),
        ("invoke_agent lurus", "execute_tool Agent"),
        ("execute_tool Agent", "invoke_agent general-purpose"),
        ("invoke_agent general-purpose", "chat scripted"),
        ("invoke_agent general-purpose", "execute_tool Read"),
        ("invoke_agent general-purpose", "chat scripted"),
        ("invoke_agent lurus", "chat scripted"),
    ]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert attributes(spans[1])["error.type"] == "model_unavailable"
    last = attributes(spans[-1])
    assert (last["gen_ai.usage.input_tokens"], last["gen_ai.usage.output_tokens"]) == (100, 7)
    assert last["gen_ai.usage.cache_read.input_tokens"] == 60
    assert last["gen_ai.usage.cache_write.input_tokens"] == 0
    assert receiver.resource["service.name"] == "lurus"
    for path, headers, body in receiver.posts:
        assert (path, headers["x-team"]) == ("/v1/traces", "a")
        assert b"confidential" not in body and b"private" not in body


def test_content_on_request_is_masked_and_named_by_the_conventions(scratch, model, receiver):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    scratch.write(".env", f"API_TOKEN={SECRET}\n")
    scratch.write("a.txt", SECRET)
    model.play(Call("Read", {"file_path": "a.txt"}), "Done.")
    env = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true", "OTEL_SERVICE_NAME": "ci"}
    scratch.run("chat", "--trust", f"Look for {SECRET}", env=env)

    first, call, *_ = map(attributes, receiver.spans)
    asked = [{"role": "user", "parts": [{"type": "text", "content": f"Look for {MASK}"}]}]
    assert json.loads(first["gen_ai.input.messages"]) == asked
    assert call["gen_ai.tool.call.result"] == f"1\t{MASK}"
    assert receiver.resource["service.name"] == "ci"
    used = {key for span in receiver.spans for key in attributes(span) if key.startswith("gen_ai")}
    # Renamed after the conventions for GenAI had left this package for a repository of their own.
    used.remove("gen_ai.usage.cache_write.input_tokens")
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def test_a_prompt_that_a_signal_ends_is_still_sent(scratch, model, receiver):
    model.play(Reply("Wait", ending="stall"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go.")
    daemon.next("assistant/text")
    daemon.process.terminate()
    daemon.wait()
    assert [attributes(span)["error.type"] for span in receiver.spans] == ["cancelled"] * 2


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"OTEL_TRACES_EXPORTER": "nonsense"},
        {"TRACEPARENT": "x", "OTEL_SPAN_EVENT_COUNT_LIMIT": "x"},
    ],
)
def test_a_collector_that_is_down_or_a_bad_variable_costs_no_answer(scratch, more):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", **more}
        done = scratch.run("chat", "--trust", "Hi", env=env)
    assert (done.returncode, done.stdout) == (0, "ok\n")


@pytest.mark.parametrize(
    "off", [{"OTEL_EXPORTER_OTLP_ENDPOINT": None}, {"OTEL_SDK_DISABLED": "true"}]
)
def test_switched_off_it_is_not_loaded(scratch, receiver, off):
    done = scratch.run("chat", "--trust", "Hi", env={"PYTHONPROFILEIMPORTTIME": "1", **off})
    assert "lurus_server.agent.loop" in done.stderr and "opentelemetry" not in done.stderr
    assert not receiver.posts


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("HEADERS", "Authorization: Bearer {}"),
        ("TRACES_HEADERS", '"a=b,x-key: {}"'),
        ("HEADERS", "x-key={}"),
    ],
)
def test_the_collectors_key_reaches_no_log_or_command(scratch, model, receiver, name, header):
    model.play(Call("Bash", {"command": "env > seen.txt"}), "Done.")
    env = {f"OTEL_EXPORTER_OTLP_{name}": header.format(SECRET), "OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
    done = scratch.run("chat", "--trust", "Hi", env=env)
    assert done.returncode == 0
    assert SECRET not in done.stderr + (scratch.project / "seen.txt").read_text()


def test_the_console_exporter_leaves_stdout_alone(scratch, receiver):
    done = scratch.run("chat", "--trust", "Hi", env={"OTEL_TRACES_EXPORTER": "console"})
    assert done.stdout == "ok\n" and "invoke_agent lurus" in done.stderr
