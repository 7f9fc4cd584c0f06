"""The contract between a tool and the gate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.core.validation import SchemaValidator, ValidationError, explain
from lurus_server.core.workspace import MAX_PATH_CHARS
from lurus_server.tools.arguments import named_arguments

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from pathlib import Path

    from lurus_protocol.common import Category, Mode
    from lurus_protocol.events import Todo
    from lurus_server.core.client import Client
    from lurus_server.core.conversation import ImageBlock, Json, ToolSpec
    from lurus_server.core.reporter import Reporter
    from lurus_server.policy.access import Access
    from lurus_server.policy.grants import Grants
    from lurus_server.shell.shell import Shell
    from lurus_server.tools.files import Files

    # Runs a subagent. It takes the subagent's type, its task and the call's id.
    Delegate = Callable[[str, str, str], Awaitable["ToolResult"]]

_CORE_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


class Change(NamedTuple):
    """What an editing tool would do or did to one file, as text to show."""

    path: Path
    before: str | None  # None for a new file
    after: str | None  # None for a deleted one
    diff: str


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
    shell: Shell
    client: Client
    reporter: Reporter
    grants: Grants  # `await call.grants.reach(host)` comes before a tool connects anywhere
    delegate: Delegate | None = None  # None within a subagent
    approved: Change | None = None  # what the user agreed to, if they were asked
    granted: Category | None = None  # the category under which a user or a rule allowed it
    parts: tuple[Part, ...] = ()
    begin: Callable[[], Awaitable[None]] | None = None  # for a tool that `begins_late`

    async def output(self, text: str) -> None:
        """Show live output, which must be masked already."""
        await self.reporter.tool_output(self.id, text)


class ToolResult(NamedTuple):
    """What a call came to. The gate masks secrets in `text`, and clips it as a last resort."""

    text: str
    failed: bool = False
    images: tuple[ImageBlock, ...] = ()
    changes: tuple[Change, ...] = ()
    undone: tuple[str, ...] = ()  # a sentence for each protected file that a command changed
    partial: bool = False  # `text` is only the start of what was asked for
    exit_code: int | None = None  # of a command
    next_mode: Mode | None = None  # the user has agreed that the prompt goes on in this mode
    todos: list[Todo] | None = None  # the session's new list


class Tool(ABC):
    spec: ToolSpec
    concurrent = False  # may run beside other concurrent calls of the same turn
    only_in: Mode | None = None  # the one mode in which it is offered
    delegable = True  # may be given to a subagent
    listed = True  # is described in requests; the model has to look the others up
    begins_late = False  # awaits `call.begin()`, the look at the project, before it changes a thing
    guidance = ""  # goes into the system prompt, once for all listed tools that share it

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

    def parts(self, input_: Json) -> list[tuple[Tool, Json]]:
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


class FileTool(Tool):
    """A tool whose arguments name files."""

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        if parsed.get("file_path") == "":
            raise ToolError("file_path is empty. Name a file.")
        for key in ("file_path", "path", "pattern", "glob"):
            value = parsed.get(key, "")
            if "\0" in value:
                raise ToolError(f"{key} holds a NUL character. Remove it.")
            if len(value) > MAX_PATH_CHARS:
                raise ToolError(f"{key} is over {MAX_PATH_CHARS:,} characters long. Shorten it.")
        return parsed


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
