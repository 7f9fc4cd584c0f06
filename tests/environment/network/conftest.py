import pytest

from support.daemon import of_kind
from support.far_host import far, without_managers  # noqa: F401
from support.model_server import Call
from support.scratch import events_of
from support.shell_session import sandbox  # noqa: F401


class User:
    """Has the model run commands, one a turn, in a network with one other host."""

    def __init__(self, scratch, model):
        self._scratch, self._model = scratch, model
        self.events = []

    def play(self, *commands):
        calls = [Call("Bash", {"command": c}) if isinstance(c, str) else c for c in commands]
        self._model.play(*calls, "Done.")

    def unattended(self, *commands, flags=(), env=None):
        """The output of each command."""
        self.play(*commands)
        finished = self._scratch.run("chat", "--trust", "-o", "json", *flags, "go", env=env)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        self.events = events_of(finished)
        return self.outputs

    def attended(self, daemon, decision, *commands):
        """The summary of each question, all of which get `decision`."""
        self.play(*commands)
        self.events = daemon.prompt("go", approve=decision)
        return [each["summary"] for each in of_kind(self.events, "approval_request")]

    def daemon(self, *flags, env=None):
        return self._scratch.daemon("--approvals", "sandboxed", *flags, env=env)

    @property
    def outputs(self):
        return [end["output"] for end in of_kind(self.events, "tool_use_end")]

    @property
    def denied(self):
        return [(each["category"], each["summary"]) for each in self.events[-1]["deniedActions"]]


@pytest.fixture
def user(far, scratch, model, sandbox):  # noqa: F811
    without_managers(scratch)
    return User(scratch, model)
