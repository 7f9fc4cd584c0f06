"""A small stdio MCP server. Its argument picks a way to misbehave, and so do some of its tools.

It appends what it hears to the file named by JOURNAL.
"""

import json
import os
import signal
import subprocess
import sys
import time

MANNER = sys.argv[1] if len(sys.argv) > 1 else "plain"
MODERN = "2026-07-28"
NAMES = ["answer", "crash", "crash_leaving_child", "garble", "hang", "last_words", "pid", "refuse"]
TOOLS = json.loads(os.environ.get("TOOLS", "null")) or [
    {"name": name, "inputSchema": {"type": "object"}} for name in NAMES
]

if MORE := int(os.environ.get("MORE", 0)):
    IDS = {"type": "object", "properties": {"ids": {"type": "array", "items": {"type": "integer"}}}}
    TOOLS += [{"name": name, "inputSchema": {"type": "object"}} for name in ("ask", "grow")]
    TOOLS += [{"name": f"archiveWidget_{n}", "inputSchema": IDS} for n in range(MORE)]
SUBSCRIPTIONS = []
PAGE = 100 if MORE else 3


def note(text):
    with open(os.environ["JOURNAL"], "a") as journal:
        print(text, file=journal)


def send(request, **fields):
    if MANNER == "modern" and "result" in fields:
        usual = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        fields["result"] = usual | fields["result"]
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}), flush=True)


def notify(name, **params):
    if MANNER == "modern":
        params["_meta"] = {"io.modelcontextprotocol/subscriptionId": SUBSCRIPTIONS[-1]}
    message = {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}
    print(json.dumps(message), flush=True)


def say(request, text):
    send(request, result={"content": [{"type": "text", "text": text}]})


def ask(request, form):
    question = {
        "method": "elicitation/create",
        "params": {"message": "Which?", "requestedSchema": form},
    }
    if MANNER != "modern":
        send({"id": f"q{request['id']}"}, **question)
    elif answers := request["params"].get("inputResponses"):
        say(request, json.dumps(answers["q"]))
    else:
        send(request, result={"resultType": "input_required", "inputRequests": {"q": question}})


def call(request, name, arguments):
    note(f"call {name}")
    if name == "crash_leaving_child":
        note(f"child {subprocess.Popen(['sleep', '600']).pid}")
    if name.startswith("crash"):
        sys.exit("out of cheese")
    if name == "answer":
        send(request, result=arguments)
    elif name == "ask":
        ask(request, arguments)
    elif name == "grow":
        TOOLS.append({"name": "grown", "inputSchema": {"type": "object"}})
        notify("tools/list_changed")
        say(request, name)
    elif name.startswith("archive"):
        say(request, json.dumps(arguments))
    elif name == "garble":
        send(request, result="not an object")
    elif name == "last_words":
        say(request, "goodbye")
        os._exit(0)
    elif name == "refuse":
        send(request, error={"code": -32602, "message": "colour is required"})
    elif name == "flood":
        say(request, "x" * arguments["size"])
    elif name != "hang":
        say(request, str(os.getpid()) if name == "pid" else name)


def list_tools(request, cursor):
    if "PAGES" in os.environ:  # each cursor's names and next cursor; "first" stands for none
        pages = json.loads(os.environ["PAGES"])
        if cursor is not None and cursor not in pages:
            send(request, error={"code": -32602, "message": "Invalid cursor"})
            return
        names, following = pages["first" if cursor is None else cursor]
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    else:
        start = int(cursor or 0)
        tools = TOOLS[start : start + PAGE]
        following = str(start + PAGE) if MANNER == "endless" or start + PAGE < len(TOOLS) else None
    send(
        request, result={"tools": tools} | ({} if following is None else {"nextCursor": following})
    )


def serve(request):
    if "method" not in request:  # the answer to a question
        say({"id": int(request["id"][1:])}, json.dumps(request.get("result") or request["error"]))
        return
    method, params = request["method"], request.get("params", {})
    capabilities = {} if MANNER == "toolless" else {"tools": {"listChanged": True}}
    if method == "initialize" and MANNER != "modern":
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "odd", "version": "1"}}
        about["instructions"] = os.environ.get("SAYS")
        send(request, result=about | {"capabilities": capabilities})
    elif method == "server/discover" and MANNER == "modern":
        about = {"supportedVersions": [MODERN], "instructions": os.environ.get("SAYS")}
        send(request, result=about | {"capabilities": capabilities})
    elif method == "subscriptions/listen":
        SUBSCRIPTIONS.append(request["id"])
        notify("subscriptions/acknowledged", notifications=params["notifications"])
    elif method == "tools/list":
        list_tools(request, params.get("cursor"))
    elif method == "tools/call":
        call(request, params["name"], params.get("arguments"))
    elif method == "notifications/cancelled":
        note("cancelled")
    elif method == "initialize":
        send(request, error={"code": -32601, "message": "Method not found"})
    elif "id" in request:
        sys.exit("expected the handshake")  # as some older servers do


note(f"start {os.getpid()}")
if MANNER == "needy":
    sys.exit(f"token {os.environ.get('GIVEN_TOKEN')} is no good without REGION")
if MANNER == "chatty":
    sys.stdout.buffer.write(b'Listening \xff\r\n\r\n{"level": "info"}\n{broken\n[1]\n')
    sys.stderr.write("noise\n" * 100_000)
if MANNER == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if MANNER == "silent":
    print("waiting for a browser", file=sys.stderr, flush=True)
while not os.path.exists(os.environ.get("WAIT_FOR", ".")):
    time.sleep(0.02)
for line in sys.stdin:
    if MANNER != "silent":
        serve(json.loads(line))
note("end of input")
if MANNER == "stubborn":
    time.sleep(600)
