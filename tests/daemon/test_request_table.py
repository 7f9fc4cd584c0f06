"""The table of handlers against the protocol."""

import inspect
import json

from lurus_server.daemon.requests import TABLE
from lurus_server.daemon.table import Order
from support.schema import ROOT

DEFINITIONS = json.loads((ROOT / "spec/schema.json").read_text())["$defs"]
REQUESTS = {
    name: reference.rpartition("/")[2]
    for name, reference in DEFINITIONS["Request"]["discriminator"]["mapping"].items()
}


def test_every_request_of_the_protocol_has_a_handler():
    assert {"prompt", "session_start", *TABLE} == set(REQUESTS)


def test_a_handler_returns_the_result_that_the_protocol_declares():
    declared = {}
    for shape, definition in DEFINITIONS.items():
        if field := definition.get("properties", {}).get("request"):
            annotation = "None" if shape == "Acknowledged" else f"requests.{shape}"
            declared |= dict.fromkeys(field.get("enum") or [field["const"]], annotation)
    returned = {name: handler.__annotations__["return"] for name, (_, handler) in TABLE.items()}
    assert returned | {"session_start": "requests.SessionStarted"} == declared


def test_only_a_handler_that_is_served_at_once_cannot_wait():
    for name, (order, handler) in TABLE.items():
        assert inspect.iscoroutinefunction(handler) == (order is not Order.AT_ONCE), name
