"""Opens the daemon's side of a session without ever leaving a trust or consent request open.

An editor cannot show a request about a session whose id it has not been told, and an open one
would hold up every other session. So an attempt denies what the user has not decided yet, and
reports it; the session asks during its first prompt, and tries again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lurus.shared.progress import warning_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.acp.editor import Json
    from lurus.acp.link import Link
    from lurus_protocol.common import Decision
    from lurus_protocol.events import ApprovalRequest
    from lurus_protocol.results import Output

    Decisions = dict[tuple[str, str], Decision]

SETTINGS = ("model", "mode", "thinkingMode", "effort", "maxMode")


class Attempt(NamedTuple):
    session_id: str | None
    """The session's id, or None where the project is not trusted."""
    settings: Json
    undecided: list[ApprovalRequest]
    """The requests that the user has yet to decide. With any, the session is closed again."""
    warnings: list[str]


def subject(request: ApprovalRequest) -> tuple[str, str]:
    """Return the key of a decision, which holds only for the content that was shown."""
    return request["summary"], request.get("details", "")


def settings_in(state: object) -> Json:
    return {name: state[name] for name in SETTINGS if isinstance(state, dict) and name in state}


async def attempt(link: Link, options: Json, decisions: Decisions) -> Attempt:
    found = Attempt(None, {}, [], [])

    def listen(event: Output) -> None:
        if event["type"] == "approval_request":
            if subject(event) not in decisions:
                found.undecided.append(event)
            respond(link, event, decisions.get(subject(event), "deny"))
        elif event["type"] == "system" and event["subtype"] == "init":
            found.settings.update(settings_in(event))
        elif warning := warning_of(event):
            found.warnings.append(warning)

    try:
        id_ = (await link.request({"type": "session_start", **options}, listen))["sessionId"]
    except LurusError as error:
        if error.code == "not_trusted" and found.undecided:
            return found
        raise
    if found.undecided:
        await link.request({"type": "session_close", "sessionId": id_})
    return found._replace(session_id=id_)


async def reserve_id(link: Link, cwd: str) -> str:
    """Store an empty session, in the one way that needs no trust."""
    options = {"cwd": cwd, "projectConfig": False, "settings": {"mode": "ask"}}
    id_: str = (await link.request({"type": "session_start", **options}))["sessionId"]
    await link.request({"type": "session_close", "sessionId": id_})
    return id_


def respond(link: Link, request: ApprovalRequest, decision: Decision) -> None:
    response = {"type": "approval_response", "requestId": request["requestId"]}
    link.connection.send(response | {"decision": decision})
