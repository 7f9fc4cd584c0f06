"""The contract between a tool and the gate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_server.changes.tracker import Effect
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.reporter import Reporter
from lurus_server.core.validation import SchemaValidator, ValidationError, explain
from lurus_server.environment.environment import Environment
from lurus_server.policy.access import Access, Grants
from lurus_server.tools.arguments import named_arguments, text_argument
from lurus_server.tools.files.view import Files

if TYPE_CHECKING:
    from lurus_protocol.common import Category, Mode
    from lurus_protocol.events import Todo, ToolKind, ToolRole
    from lurus_server.core.messages import ImageBlock, Sighting, ToolSpec

# Runs a subagent. It takes the subagent's type, its task and the call's id.
Delegate = Callable[[str, str, str], Awaitable["ToolResult"]]

STRING = {"type": "string"}
_CORE_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


class Change(NamedTuple):
    """What an editing tool would do or did to one file, as text to show."""

    path: Path
    before: str | None  # None for a new file
    after: str | None  # None for a deleted one
    diff: str
    hunks: frozenset[int] | None = None  # those of `diff` that the user allowed, if not all


class Part(NamedTuple):
    """One of the calls that a call stands for, as it was allowed."""

    tool: Tool
    input: Json
    approved: Change | None = None
    granted: Category | None = None


class Call(NamedTuple):
    """One call of a tool, with all that a tool may use to serve it."""

    id: str
    input: Json  # as `Tool.parse` returned it
    mode: Mode
    files: Files
    environment: Environment
    reporter: Reporter
    grants: Grants  # `await call.grants.reach(host)` comes before a tool connects anywhere
    delegate: Delegate | None = None  # None within a subagent
    approved: Change | None = None  # what the user agreed to, if they were asked
    granted: Category | None = None  # the category under which a user or a rule allowed it
    parts: tuple[Part, ...] = ()


class ToolResult(NamedTuple):
    """What a call came to. The gate masks secrets in `text`, and clips it as a last resort."""

    text: str
    failed: bool = False
    images: tuple[ImageBlock, ...] = ()
    changes: tuple[Change, ...] = ()
    undone: tuple[str, ...] = ()  # a sentence for each protected file that a command changed
    partial: bool = False  # `text` is only the start of what was asked for
    seen: tuple[Sighting, ...] = ()  # what it shows of files, or has written to them
    exit_code: int | None = None  # of a command
    next_mode: Mode | None = None  # the user has agreed that the prompt goes on in this mode
    todos: list[Todo] | None = None  # the session's new list


class Tool(ABC):
    """Something that the model can call: its declaration, and the way to run it.

    `kind`, `role`, `title`, `body` and `paths` describe a call before it is parsed, and in a
    replay. They belong to the class, which `catalog.py` finds by name, and must take any JSON
    object as input.
    """

    spec: ToolSpec
    kind: ToolKind = "other"
    role: ToolRole | None = None  # for a tool that clients show in a way of its own
    title_argument: str | None = None  # says what a call is about; by default, its first text does
    body_argument: str | None = None  # holds a text that a person may want to read whole
    concurrent = False  # may run beside other concurrent calls of the same turn
    only_in: Mode | None = None  # the one mode in which it is offered
    delegable = True  # may be given to a subagent
    listed = True  # is described in requests; the model has to look the others up
    guidance = ""  # goes into the system prompt, once for all listed tools that share it

    @classmethod
    def title(cls, input_: Json) -> str:
        """Say what a call is about. `catalog.describe` adds the name, and cuts it to one line."""
        if cls.title_argument:
            return text_argument(input_, cls.title_argument)
        return next((value for value in input_.values() if isinstance(value, str)), "")

    @classmethod
    def body(cls, input_: Json) -> str:
        """Return the text of a call that a person may want to read whole, if it has one."""
        return text_argument(input_, cls.body_argument) if cls.body_argument else ""

    @classmethod
    def paths(cls, input_: Json) -> list[str]:
        """Return the files and folders that a call names, as the model wrote them."""
        return []

    def effect(self, call: Call) -> Effect:
        """Say what an allowed call may do to files, so that checkpoints can record it."""
        return "nothing"

    def parse(self, input_: Json) -> Json:
        """Check arguments against `spec`, forgiving "5" for 5 and null for a missing one."""
        given = named_arguments(self.spec, input_)
        try:
            parsed: Json = self._validator.validate_python(given)
        except ValidationError as error:
            names = ", ".join(self.spec["parameters"]["properties"])
            problem = f"Bad arguments: {explain(error)}. {self.spec['name']} takes: {names}."
            raise ToolError(f"{problem} Correct the call and send it again.") from None
        return parsed

    @abstractmethod
    def access(self, input_: Json) -> Access:
        """Say what the call wants to do. Read nothing, since it has not been allowed yet."""

    def parts(self, input_: Json, environment: Environment) -> list[tuple[Tool, Json]]:
        """Return the calls that this one stands for. It runs only if each of them is allowed."""
        return []

    async def preview(self, input_: Json, files: Files) -> Change | None:
        """Return the change that the call would make, for an approval request."""
        return None

    @abstractmethod
    async def run(self, call: Call) -> ToolResult:
        """Serve the call. Raise ToolError or OSError for a failure that the model can mend."""

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(_core_schema(self.spec["parameters"]))


def tool_spec(
    name: str, description: str, required: Json, optional: Json | None = None
) -> ToolSpec:
    """Describe a tool. A parameter is a scalar (with `enum` or `minimum`), array or object."""
    properties = required | (optional or {})
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "parameters": parameters}


def _core_schema(schema: Json) -> Any:
    if "enum" in schema:
        return {"type": "literal", "expected": schema["enum"]}
    if schema["type"] == "object":
        fields = {
            name: {
                "type": "typed-dict-field",
                "schema": _core_schema(field),
                "required": name in schema["required"],
            }
            for name, field in schema["properties"].items()
        }
        return {"type": "typed-dict", "fields": fields}
    if schema["type"] == "array":
        return {"type": "list", "items_schema": _core_schema(schema["items"])}
    bounds = {"ge": schema["minimum"]} if "minimum" in schema else {}
    return {"type": _CORE_TYPES[schema["type"]], **bounds}
