"""The `key: value` head of a skill, command, rule or agent file.

People write it as YAML but often not as valid YAML: descriptions hold unquoted colons and run on
without indentation. So the head is cut into keys here, and only a wanted value that uses YAML's
own syntax goes to PyYAML. A mistake under one key then spoils no other, and most starts are spared
that import.
"""

from __future__ import annotations

import re

MAX_HEAD_CHARS = 64 * 1024

_FENCE = r"(?m)^---[ \t]*$"
_KEY = r"""(?m)^["']?([A-Za-z_][\w-]*)["']?[ \t]*:"""
_COMMENT = r"(?m)(?:^|[ \t])#.*"
_SIMPLY_QUOTED = r""""[^"\\\n]*"|'[^'\n]*'"""
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class FrontMatter:
    """The head and `body` of a text with LF line ends. Every failure is a ValueError."""

    def __init__(self, text: str, *, optional: bool = False) -> None:
        parts = re.split(_FENCE, text, maxsplit=2)
        if len(parts) < 3 or parts[0].strip():
            # A head that is never closed may hold a restriction, so it does not pass for a body.
            if not optional or (not parts[0].strip() and len(parts) > 1):
                raise ValueError("it does not start with front matter between two `---` lines")
            parts = ["", "", text]
        if len(parts[1]) > MAX_HEAD_CHARS:
            raise ValueError(f"its front matter is over {MAX_HEAD_CHARS:,} characters")
        self.body = parts[2].strip()
        pieces = re.split(_KEY, parts[1])
        self._entries = list(zip(pieces[1::2], pieces[2::2], strict=True))

    def value(self, key: str) -> str | list[str]:
        """Return a key's text or list, or empty text if it is missing or has no value."""
        source = self._source(key)
        bare = re.sub(_COMMENT, "", source).strip()
        if re.fullmatch(_SIMPLY_QUOTED, source.strip()):
            return source.strip()[1:-1]
        if bare.startswith(('"', "'", "[", "|", ">", "- ")):
            return _parse_yaml(key, source)
        return "" if bare in ("null", "~") else " ".join(bare.split())

    def text(self, key: str) -> str:
        value = self.value(key)
        if not isinstance(value, str):
            raise ValueError(f"`{key}` is a list, where one value belongs")
        return value.strip()

    def flag(self, key: str, *, default: bool) -> bool:
        if (word := self.text(key).lower()) not in ("", *_TRUE, *_FALSE):
            raise ValueError(f"`{key}` is not true or false")
        return word in _TRUE if word else default

    def given(self, *keys: str) -> tuple[str, ...]:
        """Return those of `keys` that have a value."""
        return tuple(name for name, source in self._entries if name in keys and source.strip())

    def prose(self, key: str) -> str:
        """Return sentences on one line. They may hold a `#`, or start like a list or quotation."""
        source = self._source(key)
        if source.lstrip().startswith(('"', "'", "|", ">")):
            try:
                source = self.text(key)
            except ValueError:
                source = source.lstrip().lstrip("|>-")
        return " ".join(re.sub(r"(?m)^# .*", "", source).split())

    def _source(self, key: str) -> str:
        found = [source for name, source in self._entries if name == key]
        if len(found) > 1:
            raise ValueError(f"`{key}` is given twice")
        return found[0] if found else ""


def _parse_yaml(key: str, source: str) -> str | list[str]:
    """Read events, not objects, so that nesting and aliases are refused before they cost."""
    import yaml

    scalars: list[str] = []
    lists = mappings = 0
    try:
        for event in yaml.parse(f"key: {source.lstrip(' ')}".expandtabs(2), yaml.BaseLoader):
            lists += isinstance(event, yaml.SequenceStartEvent)
            mappings += isinstance(event, yaml.MappingStartEvent)
            if lists > 1 or mappings > 1 or isinstance(event, yaml.AliasEvent):
                break
            if isinstance(event, yaml.ScalarEvent):
                # An escape can spell half of a surrogate pair, or both halves as JSON does.
                encoded = event.value.encode("utf-16", "surrogatepass")
                scalars.append(encoded.decode("utf-16", "replace"))
        else:
            return scalars[1:] if lists else scalars[1]
    except (yaml.YAMLError, ValueError, OverflowError):  # the last two: an escape past Unicode
        pass
    raise ValueError(f"`{key}` is not valid YAML text or a flat list")
