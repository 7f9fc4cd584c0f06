"""Requests that overtake the queue, since work that is under way waits for them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.changes.neighbours import announce_save
from lurus_server.core.workspace import real
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.session.pending import steer_record

if TYPE_CHECKING:
    from lurus_protocol import requests


@serves("approval_response", Order.AT_ONCE)
@serves("question_response", Order.AT_ONCE)
@serves("client_tool_response", Order.AT_ONCE)
@serves("buffer_response", Order.AT_ONCE)
def response(daemon: Services, request: requests.Response) -> None:
    daemon.client.respond(request)


@serves("value_read", Order.AT_ONCE)
def value_read(daemon: Services, request: requests.ValueRead) -> requests.ValuePage:
    text, next_offset = daemon.overflow.read(request["handle"], request.get("offset", 0))
    return {"text": text, "nextOffset": next_offset}


@serves("shutdown", Order.AT_ONCE)
def shutdown(daemon: Services, request: requests.Shutdown) -> None:
    daemon.shut_down()


@serves("cancel", Order.AT_ONCE)
def cancel(daemon: Services, request: requests.Cancel) -> None:
    registry = daemon.registry
    session, overtaken = registry.find(request), daemon.overtaken(request)
    if number := request.get("promptNumber"):
        if "promptId" in request:
            raise LurusError("invalid_request", "Give either `promptId` or `promptNumber`.")
        registry.require(request).cancel_prompt(number)
        return
    if only := request.get("promptId"):
        overtaken = [each for each in overtaken if each.request["id"] == only and each.is_open]
    for prompt in overtaken:
        prompt.reporter.address["sessionId"] = session.id if session else None
        prompt.refuse("client", session.journal.facts.cost if session else None)
    if only:
        if not overtaken:
            registry.require(request).cancel_prompt(only)
    elif session:
        session.cancel("client")
    elif not overtaken and not registry.is_opening_first:
        registry.require(request)  # raises the fitting error


@serves("steer", Order.AT_ONCE)
def steer(daemon: Services, request: requests.Steer) -> None:
    session = daemon.registry.find(request)
    prompts = [*(session.prompts() if session else ()), *daemon.overtaken(request)]
    prompt = next((each for each in prompts if each.is_open), None)
    if prompt is None:
        if not daemon.registry.is_opening_first:
            daemon.registry.require(request)  # raises where the session is the trouble
        raise LurusError("not_running", "No prompt is running. Send the text as a `prompt`.")
    if session and prompt.number:  # or else it is stored with its prompt
        session.journal.append(steer_record(prompt.number, request))
        prompt.announce(request)
    prompt.steers.append(request)


@serves("user_saved", Order.AT_ONCE)
def user_saved(daemon: Services, request: requests.UserSaved) -> None:
    path = request["path"]
    if not os.path.isabs(path):
        path = os.path.join(daemon.registry.require(request).environment.workspace.cwd, path)
    announce_save(daemon.store.scratch, str(real(path)))  # an editor saves through a link
