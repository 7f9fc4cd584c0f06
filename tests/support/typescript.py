"""Builds the TypeScript client, and programs that use it."""

import json
import shutil
import subprocess

from support.editor import MODULES
from support.schema import ROOT

PACKAGE = ROOT / "clients/typescript"


def run(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, timeout=90, **options)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stdout
    return finished.stdout


def build(folder, sources):
    """A user's project of these files, compiled strictly, with the package in its node_modules."""
    installed = folder / "node_modules/lurus-client"
    tsc = [MODULES / ".bin/tsc", "--typeRoots", MODULES / "@types"]
    run(*tsc, "-p", PACKAGE, "--outDir", installed / "dist")
    shutil.copy(PACKAGE / "package.json", installed)
    for name, text in sources.items():
        (folder / name).write_text(text)
    options = {"strict": True, "module": "node16", "target": "es2022", "types": ["node"]}
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    run(*tsc, "-p", folder)
    return folder
