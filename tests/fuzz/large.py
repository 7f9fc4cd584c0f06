"""Times large, repetitive inputs, which a fuzzer rarely builds, at one size and at ten times that.

    PYTHONPATH=tests uv run python -m fuzz.large [TARGET ...]

It lists those whose time grows much faster than their size; the exit code is 1 if there is any.
"""

import json
import sys
import time

import fuzz
from fuzz import journals, streams
from fuzz.batch import state_file
from fuzz.guard import Stopped, cpu_limit
from lurus_server.core.conversation import user_text

_LIMIT_SECONDS = 3  # of CPU
_NOTICEABLE_SECONDS = 0.1
_GROWTH = 25
_UNITS = (
    " ", "\n", " \n", "\t#", "a", "a ", "a.", "a/", "a:", "a=", "a,", "-", "*", "\\", '"', "'", "`",
    "(", "[", "{", "<", "@", "é", "1",
)  # fmt: skip


def _around(part, size, frames, units=()):
    """Each frame with its `…` filled by each unit, again and again."""
    for frame in frames:
        for unit in (*_UNITS, *units):
            yield (
                f"{part} {frame!r} of {unit!r}",
                lambda n, f=frame, u=unit: f"{part}\n" + f.replace("…", u * (n // len(u))),
                size,
            )


def protocol():
    yield from _around("lines", 100_000, ["…", '{"type":"…"}', '{"type":"status","id":"1","…":1}'])
    units = (
        "@a ",
        "@a\n",
        "@a.b/c\n",
        "\n@a",
        '@"',
        ' @"a',
        "```",
        "@a(\n",
        " @" + "a/" * 2000 + "(",
    )
    yield from _around("mentions", 30_000, ["…", "@a…(", "@a\n…x", "@a\n@…\nx"], units)
    units = ("```a\n", "```x", "\n```a ", "[1],", '{"a":{"b":1}},')
    yield from _around(
        "answer", 30_000, ['{"…":2}', "…", "```…", "```\n…", '{"items":[…1]}'], units
    )


def _chat(first, delta):
    return lambda n: b"openai-chat\n" + streams.chat(first, *[delta] * n)


def _call(name, arguments):
    return {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments}}]}


def streams_():
    for api in streams.FORMATS:
        yield from _around(api, 100_000, ["…", "data: …\n\n"], ("data:\n", "data: {}\n\n", "\r"))
    frames = ["500\n\n…", '400\n\n{"error":"…"}', "429\nretry-after: …\n\n"]
    yield from _around("refusal", 6_000, frames)
    text = "a" * 100
    yield "details", _chat({}, {"reasoning_details": [{"text": text}]}), 5_000
    yield "sealed details", _chat({}, {"reasoning_details": [{"data": text}]}), 5_000
    yield "a name in each fragment", _chat(_call("a", '{"a":"'), _call("a", text + "}")), 2_000
    yield "an open tag", _chat({"content": "<think>"}, {"content": "<" + text}), 5_000
    yield "blanks after a tag", _chat({"content": "<think></think>"}, {"content": "\n"}), 5_000


def journals_():
    def of(records):
        return lambda n: b"journal\n" + journals.written(*records(n))

    def each(records):
        return of(lambda n: [record for number in range(1, n) for record in records(number)])

    said = journals.record("message", message=user_text("Hi"))
    epoch = journals.record("epoch", model="m", date="d", system="s", tools=[])
    rewind = {"kind": "rewind", "first": 0, "last": 0}
    yield "prompts", each(journals.asked), 500
    yield "partials", each(lambda n: [journals.record("partial", text="a")]), 2000
    yield "rewinds", each(lambda n: [said, rewind]), 300
    yield "epochs", each(lambda n: [said, epoch]), 300
    yield "calls", of(lambda n: [journals.answer(*(journals.call(f"c{i}") for i in range(n)))]), 200


def batch():
    yield from _around("txt", 20_000, ["…", "a…b"], ("a\n---\n", "---\n"))
    yield from _around("jsonl", 20_000, ["…", '{"prompt":"…"}'], ('{"prompt":"a"}\n',))
    yield from _around("state", 20_000, [state_file() + "…"], (state_file().split("\n")[1] + "\n",))


def policy():
    yield from _around("rule", 800, ["Bash(…)", "Read(…)"], ("*a", "**/", "\\*", '"\\'))
    units = (
        "a;", "a|", "$(", "${a:-", "$a", "{a,b}", "../", "*/", "cd a;", "env ", "eval ", "<<a ",
        "a=$a$a;", "for a in b c; do ", "f(){ f;f; };", "-a ", "bash -c ", "cat .env;", "((",
    )  # fmt: skip
    frames = ["…", "cat …", 'echo "…"', "git …", "python -c '…'", "sed '…' a", "cat <<E\n…\nE"]
    yield from _around("command", 3_000, frames, units)
    yield from _around(
        "old_bash", 3_000, ["…", 'echo "$(a "…")"', "a <(b)…"], (*units, "{", "{1..")
    )
    programs = ["rm -rf …", "ln -s …", "chmod +x …", "cp …", "tar …"]
    yield from _around("command", 500, programs, ("--x a ",))
    yield from _around("read", 400, ["…"], ("../", "loop/", "keys/../"))
    units = ('A="\n', "A='\n", "A=`\n", "aB1", "a://", "-----BEGIN ", "password ", "KEY=abc123\n")
    for part in ("env", "credentials"):
        yield from _around(part, 10_000, ["…", "KEY=…", 'KEY="…"', "A=…!", "A=a://…"], units)


def extensions():
    heads = ["…", "description: …", 'description: "…', "description: |\n …"]
    heads += [f"description: a\ntools: {value}" for value in ("…(", "[…]", "\n- …", "…")]
    units = ("a: b\n", "\n- a", "&a ", "!a ", "? ", "---", "*a")
    yield from _around("agent", 6_000, [f"---\n{head}\n---\n" for head in heads], units)
    units = ("$1", "$1.", "awk -F ", "awk '", "```\n", "!`a` ", "~~~\n")
    yield from _around("command", 6_000, ["…", "awk …", "```sh\n…\n```", "!`…`"], units)
    yield from _around("hook", 50_000, ["…", "{…", json.dumps({"reason": "@"}).replace("@", "…")])


def servers():
    frames = ["x-ratelimit-remaining: …", "x-ratelimit-remaining: 0\nx-ratelimit-reset: …"]
    yield from _around("limits", 6_000, [*frames, "body:try again in …"], ("1s", "1."))


def terminals():
    yield from _around("screen", 2_000, ["…"], ("\r", "\x1b[7ma\x1b[m ", "\x1b[", "\u0301"))
    yield from _around("typed", 3_000, ["…", "bash …", "PS1=…"], ("PS1=", "$(", "-o "))


def checkouts():
    units = ("://", "token=", "path=", "path='", "extraheader=", "proxy ", "\\\n")
    frames = ["…", "@ key include extraheader …", "token=…", "extraheader = a:…", "include path=…"]
    yield from _around("settings", 10_000, frames, units)
    yield from _around("finder", 10_000, ["…", "'a': '/…"], ("'a': '/", "/a"))


_CASES = {
    "protocol": protocol,
    "streams": streams_,
    "servers": servers,
    "journals": journals_,
    "batch": batch,
    "policy": policy,
    "extensions": extensions,
    "terminals": terminals,
    "checkouts": checkouts,
}


def _seconds(target, data):
    began = time.process_time()
    with cpu_limit(_LIMIT_SECONDS):
        fuzz.check(target, data if isinstance(data, bytes) else data.encode())
    return time.process_time() - began


def _fault(target, build, size):
    try:
        small, large = (_seconds(target, build(n)) for n in (size, size * 10))
    except (Exception, Stopped) as error:
        return f"{error!r:.200}"
    if large > max(_NOTICEABLE_SECONDS, small * _GROWTH):
        return f"{small:.3f} s at {size:,}, but {large:.3f} s at ten times that"
    return None


def main(names):
    faults = 0
    for name in names or _CASES:
        target, cases = fuzz.load(name), list(_CASES[name]())
        for label, build, size in cases:
            if fault := _fault(target, build, size):
                faults += 1
                print(f"{label}: {fault}", flush=True)
        print(f"{name}: {len(cases)} shapes tried", flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
