"""The table of run options against the protocol, and against what derives from it."""

import json
import subprocess
import sys

import pytest

from lurus.api.options import SessionArguments, fields_of
from lurus.batch import arguments, plan
from lurus_protocol import flags
from lurus_server.daemon.flags import default_options, first_session_options, parse_flags
from lurus_server.storage.records import SavedOptions
from support.schema import ROOT, validator

DEFINITIONS = json.loads((ROOT / "spec/schema.json").read_text())["$defs"]
WITH_FIELD = [option for option in (*flags.OPTIONS, *flags.PIPE_OPTIONS) if option.field]


@pytest.mark.parametrize("option", WITH_FIELD, ids=lambda option: option.flag)
def test_a_flag_becomes_a_valid_field(option, tmp_path):
    (file := tmp_path / "servers.json").write_text('{"s": {"command": "true"}}')
    sample = (
        file
        if option.reads
        else {flags.count: 1, flags.amount: 1}.get(option.argument.get("type"), "x")
    )
    takes_value = "metavar" in option.argument or "choices" in option.argument
    for value in option.argument.get("choices", [sample]):
        words = [f"{option.flag}={value}" if takes_value else option.flag]
        given = parse_flags([*words, "--from-pr=1"])
        fields = default_options(given) | first_session_options(given)
        validator("Request").validate({"type": "session_start", "id": "1", **fields})
        assert option.get(fields) not in (None, option.get(default_options(parse_flags([]))))


def test_a_flag_offers_every_value_of_its_field():
    properties = DEFINITIONS["SessionStart"]["properties"] | DEFINITIONS["Settings"]["properties"]
    for option in WITH_FIELD:
        if allowed := properties.get(option.part or option.field, {}).get("enum"):
            assert list(option.argument["choices"]) == allowed


def test_the_journal_and_the_python_api_take_every_kept_option():
    assert set(flags.KEPT_FIELDS) == set(SavedOptions.__annotations__)
    assert set(flags.KEPT_FIELDS) <= set(fields_of(dict.fromkeys(SessionArguments.__annotations__)))


def test_a_request_replaces_the_flags_but_adds_to_denials_and_servers():
    flagged = {
        "settings": {"mode": "ask", "effort": "low"},
        "permissions": {"allow": ["A"], "deny": ["B"]},
        "mcpServers": {"a": {"command": "1"}, "b": {"command": "2"}},
        "passEnv": ["X"],
    }
    requested = {
        "settings": {"mode": "plan"},
        "permissions": {"allow": ["C"], "deny": ["D"], "ask": ["E"]},
        "mcpServers": {"b": {"command": "3"}},
        "passEnv": [],
    }
    assert flags.with_flags(flagged, requested) == {
        "settings": {"mode": "plan", "effort": "low"},
        "permissions": {"allow": ["C"], "deny": ["B", "D"], "ask": ["E"]},
        "mcpServers": {"a": {"command": "1"}, "b": {"command": "3"}},
        "passEnv": [],
    }
    assert flags.with_flags(flagged, {}) == flagged
    assert flagged["permissions"] == {"allow": ["A"], "deny": ["B"]}


def test_a_batch_keeps_the_keys_of_earlier_releases(tmp_path):
    (file := tmp_path / "file").write_text("text")
    words = (
        f"prompts --mcp-config {file} --no-save --web-search --approvals ask --pass-env X --deny D "
        f"--allow-host h --allow A --tools T --append-system-prompt more "
        f"--system-prompt-file {file}"
    )
    assert plan._run_options(arguments.parse(words.split())) == [
        ["--system-prompt", "text"], ["--append-system-prompt", "more"], ["--tools", "T"],
        ["--allow", ["A"]], ["--deny", ["D"]], ["--allow-host", ["h"]], ["--pass-env", ["X"]],
        ["--approvals", "ask"], ["--web-search", True], ["--no-save", True],
        ["--mcp-config", ["text"]],
    ]  # fmt: skip


def test_the_table_imports_nothing_that_argparse_does_not():
    code = "import sys, argparse; a = set(sys.modules); import lurus_protocol.flags; "
    code += "print(*set(sys.modules) - a)"
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.partition(".")[0] for name in added} <= {"lurus_protocol", "__future__"}
