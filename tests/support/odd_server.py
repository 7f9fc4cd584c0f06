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


def note(text):
    with open(os.environ["JOURNAL"], "a") as journal:
        print(text, file=journal)


def send(request, **fields):
    if MANNER == "modern" and "result" in fields:
        fields["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}), flush=True)


def say(request, text):
    send(request, result={"content": [{"type": "text", "text": text}]})


def call(request, name, arguments):
    note(f"call {name}")
    if name == "crash_leaving_child":
        note(f"child {subprocess.Popen(['sleep', '600']).pid}")
    if name.startswith("crash"):
        sys.exit("out of cheese")
    if name == "answer":
        send(request, result=arguments)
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


def serve(request):
    method, params = request["method"], request.get("params", {})
    capabilities = {} if MANNER == "toolless" else {"tools": {}}
    if method == "initialize" and MANNER != "modern":
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "odd", "version": "1"}}
        send(request, result=about | {"capabilities": capabilities})
    elif method == "server/discover" and MANNER == "modern":
        send(request, result={"supportedVersions": [MODERN], "capabilities": capabilities})
    elif method == "tools/list":
        page = int(params.get("cursor", 0))
        more = MANNER == "endless" or page + 3 < len(TOOLS)
        cursor = {"nextCursor": str(0 if MANNER == "endless" else page + 3)} if more else {}
        send(request, result={"tools": TOOLS[page : page + 3], **cursor})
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
for line in sys.stdin:
    if MANNER != "silent":
        serve(json.loads(line))
note("end of input")
if MANNER == "stubborn":
    time.sleep(600)
