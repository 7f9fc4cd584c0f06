"""A session's environment in this process, without a daemon or a model."""

import uuid

from lurus_server.environment.environment import Environment
from lurus_server.project.configuration import Configuration
from lurus_server.project.trust import Project
from lurus_server.secrets.masking import Secrets
from lurus_server.storage.journal import Journal


class Events(list):
    """Stands for the client."""

    def __init__(self, notices=None):
        self._notices = notices

    def emit(self, event):
        self.append(event)
        if self._notices is not None and event.get("subtype") == "notice":
            self._notices(event["code"], event["message"])

    async def drained(self):
        pass


def environment_of(workspace, home, nursery, client=None, **user_settings):
    config = Configuration(
        home, {"unattended": True}, user_settings, Project(home, workspace.root, trusted=True)
    )
    home.sessions.mkdir(parents=True, exist_ok=True)
    journal = Journal(home.sessions / f"{uuid.uuid4()}.jsonl", create=True)
    client = Events() if client is None else client
    return Environment(workspace, config, journal, Secrets(), client, nursery)
