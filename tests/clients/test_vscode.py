"""The VS Code extension: packaged, installed in real VS Code, and used through a browser.

The user's side of each test is in tests/node/vscode, and the model's side is here. Set
LURUS_TEST_SCREENSHOTS to a folder to get pictures, and LURUS_TEST_THEME to choose their theme.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile

import pytest

from lurus_protocol import VERSION
from support.editor import MODULES, needs_node_modules, run
from support.model_server import Call, Reply
from support.processes import eventually
from support.schema import ROOT
from support.scratch import LURUS

EXTENSION = ROOT / "clients/vscode"
CODE_SERVER, CHROMIUM = shutil.which("code-server"), shutil.which("chromium")
SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "update.mode": "none",
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "workbench.enableExperiments": False,
    "json.schemaDownload.enable": False,
    "chat.disableAIFeatures": True,
    "remote.autoForwardPorts": False,
    "git.enabled": False,
    "explorer.confirmDelete": False,
    "files.enableTrash": False,
    "files.trimTrailingWhitespace": True,  # a formatter that runs within a save
    "files.autoSaveDelay": 100,
    "files.autoSave": "off",  # as on the desktop
    "security.workspace.trust.startupPrompt": "never",
    "window.dialogStyle": "custom",
    "workbench.activityBar.iconClickBehavior": "focus",  # or it would hide a restored view
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.colorTheme": os.environ.get("LURUS_TEST_THEME", "Dark Modern"),
    "editor.minimap.enabled": False,
    "terminal.integrated.gpuAcceleration": "off",  # so that its text can be read
    "workbench.hover.delay": 3_600_000,  # on a slow machine, a tab's hover covers the next click
}
CART = '''\
"""A shopping cart."""


def total(prices, discount=0):
    """Return what is to pay. The discount is in percent."""
    subtotal = sum(prices)
    return subtotal - discount
'''
FIXED = "return round(subtotal * (1 - discount / 100), 2)"
FIX = Call(
    "Edit",
    {"file_path": "cart.py", "old_string": "return subtotal - discount", "new_string": FIXED},
)
READ = Call("Read", {"file_path": "cart.py"})
# It cannot end before the test has seen its first line.
CHECK = """\
echo "test_empty_cart ... ok"
until [ -e go ]; do sleep 0.05; done
python -B -c 'import cart; assert cart.total([200], 10) == 180' && echo "test_discount ... ok"
"""

pytestmark = pytest.mark.xdist_group("vscode")


def in_vscode(test):
    absent = not (CODE_SERVER and CHROMIUM)
    skip = pytest.mark.skipif(absent, reason="needs code-server and chromium")
    return pytest.mark.timeout(400)(skip(needs_node_modules(test)))


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    """A folder of extensions that holds the package, as the documented command makes it."""
    home = tmp_path_factory.mktemp("vscode")
    run("npm", "run", "package", "--prefix", EXTENSION)
    run(
        *(CODE_SERVER, "--extensions-dir", home / "extensions"),
        *("--install-extension", EXTENSION / f"lurus-{VERSION}.vsix"),
        env={"HOME": str(home), "PATH": f"{os.path.dirname(CODE_SERVER)}:{os.defpath}"},
    )
    return home / "extensions"


@pytest.fixture
def vscode(extensions, scratch):
    scratch.write("cart.py", CART)
    data = scratch.folder / "vscode"
    scratch.write(data / "User/settings.json", SETTINGS)

    def use(scenario, *arguments, workspace_trust=False, **env):
        command = [CODE_SERVER, "--auth", "none", "--bind-addr", "127.0.0.1:0"]
        command += ["--user-data-dir", data, "--extensions-dir", extensions]
        command += ["--session-socket", f"{scratch.env['TMPDIR']}/session"]
        command += ["--disable-telemetry", "--disable-update-check"]
        command += [] if workspace_trust else ["--disable-workspace-trust"]
        # Without VSCODE_CLI, extensions get a login shell's PATH in place of this one.
        env = scratch.environment({"VSCODE_CLI": "1", "EXTENSIONS_GALLERY": "{}", **env})
        env["PATH"] = f"{os.path.dirname(CODE_SERVER)}:{env['PATH']}"  # for its own Node
        log = scratch.folder / "code-server.log"
        with log.open("w") as output:
            server = subprocess.Popen(
                command, env=env, stdout=output, stderr=output, start_new_session=True
            )
        try:
            shots = {"SCREENSHOTS": os.environ.get("LURUS_TEST_SCREENSHOTS")}
            script = [MODULES.parent / "vscode/main.mjs", scenario, log, CHROMIUM, *arguments]
            run("node", *script, cwd=scratch.project, env=scratch.environment(shots))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    with tempfile.TemporaryDirectory() as short:  # a socket's path may have only 107 bytes
        scratch.env["TMPDIR"] = short
        yield use


def steps(*statuses):
    texts = ["Find the cause", "Fix the discount", "Run the checks"]
    todos = [{"content": t, "status": s} for t, s in zip(texts, statuses, strict=True)]
    return Call("TodoWrite", {"todos": todos})


def wait_for(file):
    return Call("Bash", {"command": f"echo waiting; until [ -e {file} ]; do sleep 0.05; done"})


def by_last_word(answers):
    """A script that gives the next of the answers for the word in which the user's text ends."""

    def answer(request):
        words = re.findall(rf"\b({'|'.join(answers)})$", "\n".join(request.user_texts), re.M)
        return answers[words[-1]].pop(0)

    return answer


def test_the_manifest_and_the_lock_file():
    manifest = json.loads((EXTENSION / "package.json").read_text())
    assert manifest["version"] == VERSION
    settings = manifest["contributes"]["configuration"]["properties"].values()
    assert {setting["scope"] for setting in settings} == {"machine"}
    assert not re.search('"resolved"|registry', (EXTENSION / "package-lock.json").read_text())


@in_vscode
def test_a_whole_task(vscode, scratch, model):
    scratch.write("check.sh", CHECK)
    scratch.write(".gitignore", "go\n")
    prices = {"input": 3, "output": 15}
    scratch.settings(providers={"openai-chat": {"prices": prices}})
    answer = "A 10% discount now takes **a tenth** off:\n\n- `total([200], 10)` is `180`\n- "
    model.play(
        Reply("I'll start with the cart.", [READ], usage=(6000, 90)),
        Reply(
            "`total` subtracts the discount as an amount, but it is a **percentage**.",
            [steps("completed", "in_progress", "pending"), FIX],
            usage=(7000, 200),
        ),
        Reply(
            calls=[
                steps("completed", "completed", "in_progress"),
                Call("Bash", {"command": "sh check.sh"}),
            ],
            usage=(8000, 90),
        ),
        Reply(
            [*answer, "both checks pass"], [steps(*["completed"] * 3)], usage=(9000, 90), pace=0.005
        ),
        Reply("Done.", usage=(9000, 90)),
    )
    vscode("wholeTask")
    assert "subtotal = sum(prices)" in model.requests[0].raw.decode()  # the selected line
    assert "A shopping cart" not in model.requests[0].raw.decode()
    assert (scratch.project / "cart.py").read_text() == CART


@in_vscode
def test_a_first_run_in_a_workspace_that_brings_its_own_program(vscode, scratch, model):
    ran = scratch.folder / "ran"
    for name in ("lurus", "bin/lurus"):
        scratch.write(name, f"#!/bin/sh\ntouch {ran}\n").chmod(0o755)
    scratch.write(".vscode/settings.json", {"lurus.path": str(scratch.project / "lurus")})
    # Only what VS Code and lurus need, since the machine may have a lurus of its own.
    programs = scratch.folder / "programs"
    programs.mkdir()
    for name in ("sh", "bash", "env", "dirname", "readlink", "uname", "git", "touch"):
        (programs / name).symlink_to(shutil.which(name))
    path = os.pathsep.join([".", "bin", str(scratch.project / "bin"), str(programs)])
    nothing_set = dict.fromkeys(("LURUS_MODEL", "LURUS_BASE_URL", "LURUS_API_KEY"))
    model.models = ["scripted", "other"]
    model.script = lambda request: (
        Reply("Half an answer", ending="stall")
        if request.user_texts[-1].endswith("Hang")
        else f"Hello from {request.body['model']}."
    )
    vscode("firstRun", LURUS, model.base_url, workspace_trust=True, PATH=path, **nothing_set)
    assert not ran.exists()
    assert model.requests[0].headers["authorization"] == "Bearer sk-typed-0123456789"
    assert "wrong" not in model.requests[0].path
    assert "Edit" in model.requests[0].tools
    assert "Edit" not in model.requests[1].tools  # in ask mode


@in_vscode
def test_typing_hostile_text_and_the_keyboard(vscode, scratch, model):
    hostile = (
        f'<img src="{model.base_url}/a" onerror="window.ran=1"><script>window.ran=1</script>\n\n'
        f"![picture]({model.base_url}/b) [run](command:workbench.action.files.newUntitledFile) "
        f'[js](javascript:window.ran=1) [web]({model.base_url}/c) <a href="x">raw</a>'
    )
    scratch.write("hostile.txt", hostile)
    scratch.write("broken.json", "{1}")
    scratch.write(".lurus/commands/greet.md", "Say hello to $ARGUMENTS")
    assert scratch.run("trust", "--yes").returncode == 0
    name = "<img src=x onerror=window.ran=1>"
    command = f"cat hostile.txt; touch '{name}'; echo second > b.txt # \u202eharmless"
    answers = {
        "fix": [READ, FIX, READ, FIX, "Fixed."],
        "unasked": [
            wait_for("typed"),
            Call(
                "Edit",
                {"file_path": "cart.py", "old_string": "def total", "new_string": "def amount"},
            ),
            "Renamed.",
        ],
        "append": [Call("Bash", {"command": "echo '# by lurus' >> cart.py"}), "Appended."],
        "hostile": [
            Reply(
                hostile, [Call("TodoWrite", {"todos": [{"content": name, "status": "pending"}]})]
            ),
            Call("Bash", {"command": command}),
            Call("AskUser", {"question": name, "options": [name, "No"]}),
            "Shown.",
        ],
        "serve": [
            Call("Bash", {"command": "sleep 600", "run_in_background": True}),
            Reply("Serving", ending="stall"),
        ],
        "wait": [wait_for("go")],
        "steered": ["I was steered."],
        "problems": [Call("Problems", {}), lambda request: request.parts[-1].text],
        "everyone": ["Greeted."],
        "planning": [
            Call("Agent", {"subagent_type": "Explore", "prompt": "explore"}),
            Call("ExitPlanMode", {"plan": "1. **Append** a line"}),
            Call("Bash", {"command": f"{wait_for('clash').input['command']}; echo >> cart.py"}),
            "Carried out.",
        ],
        "explore": [READ, "Explored."],
    }

    model.script = by_last_word(answers)
    vscode("dailyUse")
    assert not any(answers.values())
    # The browser fetched no address of the hostile text.
    assert all(each["user-agent"].startswith("lurus/") for each in model.listings)
    sent = model.requests[-1].raw.decode()
    assert "Say hello to everyone" in sent
    assert "data:image/png;base64" in sent
    assert "broken.json open. Its problems" in sent
    assert (scratch.project / name).exists()


@in_vscode
def test_the_users_work_is_kept(vscode, scratch, model):
    for name in ("moved.txt", "shared.txt", "old/a.txt", "doomed/deep/b.txt"):
        scratch.write(name, f"{name}\n")
    (scratch.project / "notes.txt").write_bytes(b"\xef\xbb\xbfnotes.txt\r\n")
    scratch.write(".gitignore", "build/\nout\n")
    scratch.write("build/keep", "")
    scratch.git("init")
    scratch.git("add", ".")
    scratch.git("commit", "-m", "First")
    assert scratch.run("trust", "--yes").returncode == 0

    def formatter(signal_file, first="true"):
        """A command that reads cart.py, and writes it back only once the test lets it."""
        wait = wait_for(signal_file).input["command"]
        script = f'text=$(cat cart.py); {first}; {wait}; echo "$text" | sed s/cart/CART/ > cart.py'
        return Call("Bash", {"command": script})

    def commit(request):
        scratch.git("commit", "--allow-empty", "-m", "Second")
        return "Answered build."

    rename = {"file_path": "cart.py", "old_string": "def total", "new_string": "def TOTAL"}
    model.play(
        formatter("build/go1"),
        "Answered steer.",
        READ,
        Call("Edit", rename),
        "Answered edit.",
        formatter("build/go2", "echo made > made.txt; echo 1 > out; echo more >> shared.txt"),
        commit,
        Call("Bash", {"command": "echo last words > last.txt"}),
        Reply("Half an answer", ending="stall"),
    )
    vscode("keptWork")
    assert "differs in the user's editor" in model.requests[4].parts[-1].text


@in_vscode
def test_many_chats_in_two_folders_and_two_windows(vscode, scratch, model):
    scratch.write("words.txt", "old\n" + "".join(f"{n}\n" for n in range(10)) + "old\n")
    scratch.write(".gitignore", "go\nlater\n")
    scratch.git("init")
    scratch.git("add", ".")
    scratch.git("commit", "-m", "First")
    other = scratch.write(scratch.folder / "other/readme.txt", "").parent
    for folder in (other, scratch.project):
        assert scratch.run("trust", "--yes", cwd=folder).returncode == 0
    folders = [{"path": str(folder)} for folder in (other, scratch.project)]
    workspace = scratch.write(scratch.folder / "two.code-workspace", {"folders": folders})

    def ask_later(request):
        assert eventually((scratch.project / "later").exists, 300)
        return Call("AskUser", {"question": "Which colour?", "options": ["Red", "Blue"]})

    rename = {"file_path": "words.txt", "old_string": "old", "new_string": "new"}
    greeting = "printf 'Name? '; read name; echo \"Hello, $name\""
    answers = {
        "wait": [wait_for("go")],
        "steered": [Reply(["I was ", "steered."], pace=0.05)],
        "rename": [
            Call("Edit", rename | {"replace_all": True}),
            Call("Bash", {"command": "touch never"}),
            "Left alone.",
        ],
        "later": [Reply("Thinking it over", [READ]), ask_later, "Blue it is."],
        "tidy": [
            FIX,
            Call("Write", {"file_path": "new.txt", "content": "a new file\n"}),
            Call("Bash", {"command": "rm words.txt"}),
            "Tidied.",
        ],
        "greet": [Call("Bash", {"command": greeting, "tty": True}), "It asks."],
    }
    finding = {"path": "cart.py", "line": 1, "severity": "note", "message": "Say by whom."}
    review = {"summary": "Fine.", "findings": [finding | {"suggestion": "# reviewed by Ada"}]}
    chat = by_last_word(answers)
    model.script = lambda request: chat(request) if "Edit" in request.tools else json.dumps(review)
    vscode("manyChats", workspace)
    assert not any(answers.values())
    denied = next(each for each in model.requests if "No!" in each.user_texts[-1])
    assert "data:image/png;base64" in denied.raw.decode()
    assert list(other.iterdir()) == [other / "readme.txt"]
