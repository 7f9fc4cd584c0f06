"""The line that answers a request, and with it every line that the daemon may write."""

from typing import Literal

from lurus_protocol.common import Line
from lurus_protocol.events import Event


class Result(Line):
    """The answer to any request but `prompt`. Its other fields are declared beside the request."""

    type: Literal["result"]
    id: str
    request: str


Output = Event | Result
