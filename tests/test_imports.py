"""The rules for imports that import-linter's floors do not cover."""

import ast
import graphlib
from pathlib import Path

import grimp

ROOT = Path(__file__).parent.parent
SERVER = ROOT / "server/lurus_server"

# The server's files that import lurus's own code inside a function, and why.
LATE_IMPORTERS = {
    "start.py": "`ready` and the first connection come before the first stage",
    "changes/tracker.py": "the second stage",
    "daemon/connection.py": "the second stage",
    "environment/base.py": "worktrees",
    "environment/environment.py": "the second stage",
    "environment/rules.py": "the second stage",
    "environment/shell/launcher.py": "the emulator of terminals",
    "policy/shell/typed.py": "the second stage",
    "tools/bash.py": "the second stage",
    "tools/file_tools.py": "the second stage",
    "sandbox/kinds.py": "each system's own sandbox",
    "daemon/lifetime.py": "OpenTelemetry",
    "daemon/telemetry.py": "OpenTelemetry",
    "daemon/requests/mcp.py": "the MCP library",
    "mcp/pool.py": "the MCP library",
    "mcp/server.py": "the MCP library",
    "session/commands.py": "the MCP library",
    "models/catalog.py": "the embedded model and recordings",
    "models/local/store.py": "numpy and the model hub",
    "models/remote.py": "botocore",
    "session/checks.py": "the validator of JSON Schemas",
    "session/opening.py": "pull requests and worktrees",
    "session/prompt.py": "commands and attachments",
    "session/review/pull_request_source.py": "the Markdown parser",
    "tools/web_fetch.py": "an HTTP library",
}


def imports_late(file):
    functions = [
        node
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    return any(
        isinstance(node, ast.ImportFrom) and node.module.startswith("lurus")
        for function in functions
        for node in ast.walk(function)
    )


def test_only_the_listed_files_import_inside_functions():
    found = {str(file.relative_to(SERVER)) for file in SERVER.rglob("*.py") if imports_late(file)}
    assert found == set(LATE_IMPORTERS)


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("lurus", "lurus_protocol", "lurus_server", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
