import pytest

from support.keepers import keeper_of, wait_until


class Kept:
    """A kept session, and the client that opened it."""

    def __init__(self, scratch, *flags, env=None, **options):
        self._scratch = scratch
        self.first = scratch.daemon("--no-session", *flags, env=env)
        self.id = self.first.request("session_start", keepAlive=True, **options)["sessionId"]
        self.keeper = keeper_of(scratch.state, self.id)
        self._lister = None

    def send(self, text, **fields):
        return self.first.send("prompt", sessionId=self.id, text=text, **fields)

    def attach(self, *flags, **options):
        """Another client, whose `events` end with the answer to its `session_start`."""
        client = self._scratch.daemon("--no-session", *flags)
        client.until(
            "result|error",
            id=client.send("session_start", resume=self.id, **options),
            approve=lambda _: None,
        )
        return client

    def entry(self):
        self._lister = self._lister or self._scratch.daemon("--no-session")
        entries = self._lister.request("session_list")["sessions"]
        return next(each for each in entries if each["sessionId"] == self.id)

    def wait_for(self, state):
        wait_until(lambda: self.entry()["state"] == state)


@pytest.fixture
def keep(scratch):
    return lambda *flags, **options: Kept(scratch, *flags, **options)
