"""A tool's input schema, translated for providers and used to mend a model's arguments.

A provider refuses a whole request over one schema that it dislikes. The server still judges each
call, so a translation may be looser than the original.
"""

from __future__ import annotations

import contextlib
from typing import Any

import orjson

from lurus_protocol import codec
from lurus_server.core.conversation import Json

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINATORS, "$ref", "not", "enum", "const")
_ONE = (
    "items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else",
    "unevaluatedItems", "unevaluatedProperties",
)  # fmt: skip
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_NUMBERS = (
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties",
)  # fmt: skip
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys(("description", "title", "pattern", "format", "$ref"), (str,)),
    **dict.fromkeys(("enum", "examples", "required", "prefixItems", *_COMBINATORS), (list,)),
    **dict.fromkeys(_NAMED, (dict,)),
    **dict.fromkeys(_ONE, (dict, bool)),
    "uniqueItems": (bool,),
}
_PARSED = {list: "array", dict: "object", bool: "boolean", int: "integer", float: "number"}


def translate(schema: Json) -> Json:
    """Return the schema in draft 2020-12, as Anthropic requires, with a plain object at its top."""
    root = _modern(schema)
    variants: dict[str, dict[bytes, Any]] = {}
    for part in _parts(root, root):
        for name, each in part.get("properties", {}).items():
            variants.setdefault(name, {})[codec.dumps(each)] = each
    top = {key: value for key, value in root.items() if key not in _NOT_AT_THE_TOP}
    top["type"] = "object"
    top["properties"] = {name: _either(list(each.values())) for name, each in variants.items()}
    if required := _required(root, root):
        top["required"] = required
    if forms := [_form(each, root) for each in (*root.get("oneOf", ()), *root.get("anyOf", ()))]:
        note = f"Give one of these sets of arguments: {'; or '.join(forms)}."
        top["description"] = f"{top.get('description', '')} {note}".strip()
    return top


def mend(arguments: Json, schema: Json) -> Json:
    """Decode the values that a model wrote as JSON text, where the schema takes no string."""
    mended: Json = _mend(arguments, [schema], schema)
    return arguments if codec.too_deep(mended) else mended


def _modern(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    old = _respelled(schema)
    new: Json = {}
    for key, value in old.items():
        if key in ("$schema", "$id") or (key in _KINDS and type(value) not in _KINDS[key]):
            continue
        if key in _ONE:
            new[key] = _modern(value)
        elif key in _NAMED:
            new[key] = {name: _modern(each) for name, each in value.items()}
        elif key in (*_COMBINATORS, "prefixItems"):
            new[key] = list(map(_modern, value)) or [{}]
        elif key == "required":
            new[key] = list(dict.fromkeys(name for name in value if isinstance(name, str)))
        elif value is not None or key in ("const", "default"):
            new[key] = value
    if "array" in _types(new) and not isinstance(new.get("items"), dict):  # OpenAI wants them
        if new.get("items") is False:
            new["maxItems"] = len(new.get("prefixItems", ()))
        new["items"] = {}
    return new


def _respelled(schema: Json) -> Json:
    """Rename the keywords whose meaning has changed since older drafts."""
    new = dict(schema)
    if isinstance(new.get("items"), list):  # a tuple, up to draft 7
        new["prefixItems"], new["items"] = new["items"], new.pop("additionalItems", {})
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if new.get(exclusive) is True:  # draft 4
            new[exclusive] = new.pop(bound, None)
    types = _types(new)
    if not types or any(each not in _TYPES for each in types):
        new.pop("type", None)
    elif len(types) > 1:
        new["type"] = list(dict.fromkeys(types))
    return new


def _types(schema: Json) -> list[Any]:
    given = schema.get("type", [])
    return given if isinstance(given, list) else [given]


def _parts(schema: Any, root: Json, keys: tuple[str, ...] = _COMBINATORS) -> list[Json]:
    """Return a schema, and each that it refers to or combines under `keys`."""
    parts: dict[int, Json] = {}
    waiting = [schema]
    for part in waiting:
        if isinstance(part, dict) and id(part) not in parts:
            parts[id(part)] = part
            waiting += [each for key in keys for each in part.get(key, ())]
            waiting.append(_target(part.get("$ref"), root))
    return list(parts.values())


def _target(reference: str | None, root: Json) -> Json | None:
    """Follow a reference, if it leads to a place where `_modern` has left a schema."""
    first, *steps = (reference or "").split("/")
    found: Any = root if first == "#" and len(steps) % 2 == 0 else None
    for key, name in zip(steps[::2], steps[1::2], strict=False):
        named = found.get(key, {}) if isinstance(found, dict) and key in _NAMED else {}
        found = named.get(name.replace("~1", "/").replace("~0", "~"))
    return found if isinstance(found, dict) else None


def _required(schema: Any, root: Json) -> list[str]:
    """Return the names that every alternative requires."""

    def own(each: Any) -> list[str]:
        return [name for p in _parts(each, root, ("allOf",)) for name in p.get("required", ())]

    names = own(schema)
    for key in ("oneOf", "anyOf"):
        if each := list(map(own, schema.get(key, ()) if isinstance(schema, dict) else ())):
            names += [name for name in each[0] if all(name in other for other in each)]
    return list(dict.fromkeys(names))


def _values(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _either(variants: list[Any]) -> Any:
    if len(variants) == 1:
        return variants[0]
    values = [value for each in variants for value in _values(each)]
    if all(map(_values, variants)) and all(isinstance(value, str) for value in values):
        return {"type": "string", "enum": list(dict.fromkeys(values))}
    return {"anyOf": variants}


def _form(branch: Any, root: Json) -> str:
    """Describe one alternative, like `action="create", title, labels?`."""
    required = _required(branch, root)
    shown = {name: name for name in required}
    for part in _parts(branch, root):
        for name, each in part.get("properties", {}).items():
            values = _values(each)
            fixed = f"={codec.dumps(values[0]).decode()}" if len(values) == 1 else ""
            shown[name] = f"{name}{'' if name in required else '?'}{fixed}"
    return ", ".join(shown.values()) or "none"


def _mend(value: Any, schemas: list[Any], root: Json) -> Any:
    parts = list({id(p): p for each in schemas for p in _parts(each, root)}.values())
    if not parts:
        return value
    types = {each for part in parts for each in _types(part)}
    if isinstance(value, str) and "string" not in types:
        with contextlib.suppress(ValueError):
            parsed = orjson.loads(value)
            kind = _PARSED.get(type(parsed))
            fits = kind in types or (kind == "integer" and "number" in types)
            if fits and not codec.too_deep(parsed) and not any(value in _values(p) for p in parts):
                value = parsed
    if isinstance(value, dict):
        return {
            name: _mend(each, [_property(part, name) for part in parts], root)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [
            _mend(each, [_item(part, place) for part in parts], root)
            for place, each in enumerate(value)
        ]
    return value


def _property(schema: Json, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _item(schema: Json, place: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[place] if place < len(first) else schema.get("items")
