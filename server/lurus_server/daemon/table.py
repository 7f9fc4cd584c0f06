"""The table that gives each request's order and handler. Importing `requests` fills it."""

import enum
from collections.abc import Callable
from typing import Any, TypeVar


class Order(enum.Enum):
    """The turn in which a request is served. `inbox` explains each."""

    AT_ONCE = enum.auto()
    IN_SESSION = enum.auto()
    NO_SESSION = enum.auto()


Handler = TypeVar("Handler", bound=Callable[..., Any])

TABLE: dict[str, tuple[Order, Callable[..., Any]]] = {}


def serves(name: str, order: Order) -> Callable[[Handler], Handler]:
    """Declare the handler of the request `name`.

    It takes the `Services` and the request, and returns the result's own fields, or None if there
    are none. It is a plain function for `Order.AT_ONCE`, which must not wait, and async otherwise.
    """

    def declare(handler: Handler) -> Handler:
        TABLE[name] = order, handler
        return handler

    return declare
