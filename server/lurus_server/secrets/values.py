"""Which values of variables are secret, and the spellings in which one may be printed."""

from __future__ import annotations

import binascii
import re
from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

# Anything shorter turns up in ordinary text by chance.
MIN_SECRET_CHARS = 6
_MIN_RANDOM_CHARS = 16
_MIN_ENCODED_CHARS = 10

_SECRET_NAME = (
    r"SECRET|TOKEN(?!IZ|S)|PASSW|PASSPHRASE|CREDENTIAL|PRIVATE|APIKEY"
    r"|(?:^|_)(?:KEYS?|PASS|PWD|PW|PAT|AUTH|SALT|PEPPER|SIG|SIGNATURE|COOKIE|BEARER)(?:_|\d|$)"
)
# `AUTH_URL`, `KEY_FILE` and `TOKEN_TTL` speak of a secret without holding one.
_DESCRIPTIVE_ENDINGS = (
    "_URL", "_URI", "_HOST", "_DOMAIN", "_PORT", "_PATH", "_FILE", "_DIR", "_SOCK", "_NAME",
    "_USER", "_USERNAME", "_EMAIL", "_TYPE", "_MODE", "_METHOD", "_PROVIDER", "_HEADER", "_PREFIX",
    "_ALGORITHM", "_TTL", "_TIMEOUT", "_EXPIRY", "_EXPIRES_IN", "_LIFETIME", "_LENGTH", "_ENABLED",
)  # fmt: skip
_PUBLIC_ENDINGS = ("_SHA", "_COMMIT", "_REVISION", "_VERSION", "_MODEL", "PUBLIC_KEY")
_COMMON_WORDS = frozenset({
    "password", "passwd", "secret", "masked", "changeme", "change_me", "change-me", "example",
    "default", "development", "production", "staging", "testing", "localhost", "postgres",
    "postgresql", "mariadb", "mongodb", "rabbitmq", "elastic", "docker", "ollama", "enabled",
    "disabled", "required", "optional", "undefined", "placeholder", "username", "database",
    "private", "public", "123456", "12345678",
})  # fmt: skip
_KEY_PREFIXES = ("sk-", "sk_live_", "sk_test_", "ghp_", "github_pat_", "glpat-", "xox", "AKIA")
_REFERENCE = r"\$\{[^}]*\}|\$[A-Z_]+|\$\(.*\)|<.*>|\{\{.*"
_ASSIGNMENT = r"""(?mx)
    ^[ \t]*(?:\#[ \t]*)?(?:export[ \t]+)?   # a key that is commented out is often still valid
    ([A-Za-z_][\w.-]*)[ \t]*(?:=|:[ \t])[ \t]*
    (?: "((?:[^"\\]++|\\[\s\S])*+)"(?=[ \t;]*(?:\#|$))
      | '([^']*+)'(?=[ \t;]*(?:\#|$))
      | `([^`]*+)`(?=[ \t;]*(?:\#|$))
      | (.*) )
"""


def parse_env(text: str) -> Iterator[tuple[str, str]]:
    """Yields the names and values of a `.env` file.

    A value that loaders read differently comes twice.
    """
    for match in re.finditer(_ASSIGNMENT, text):
        name, double, single, back, bare = match.groups()
        if double is not None:
            yield name, double
            yield name, re.sub(r'\\([\\"$])', r"\1", double.replace("\\n", "\n"))
        elif bare is not None:
            yield name, re.split(r"(?:^|[ \t])#", bare, maxsplit=1)[0].strip().strip("\"'")
        else:
            yield name, single or back or ""


def secret_values(
    variables: Collection[tuple[str, str]], public: Collection[str] = ()
) -> Iterator[str]:
    """Yields the values that are likely to be secret.

    `public` values, such as those of `.env.example`, count only if they look random.
    """
    # A password that is also the database's name would be masked all over the project.
    known = {*public, *(value for name, value in variables if not _names_secret(name))}
    for name, value in variables:
        for secret in _secrets_in(name, value.strip()):
            if can_mask(secret) and (secret not in known or _looks_random(secret)):
                yield secret


def values_in_file(text: str) -> Iterator[str]:
    """Yields the secret values of a file of credentials in any format, as far as they stand out."""
    if len(words := text.split(maxsplit=1)) == 1 and not any(mark in text for mark in ':{"'):
        yield from words  # the file is the key
    # In Kubernetes manifests, `key: database-url` only names a secret.
    yield from secret_values([("" if n == "key" else n, value) for n, value in parse_env(text)])
    for line in text.splitlines():
        yield from _secrets_in_fields(line)
    yield from re.findall(r"(?i)\bpassword[ >]([^\s<]+)", text)
    for url in re.findall(r"\b\w{1,20}://[^\s\"'<]+", text):
        yield from _secrets_in_url(url)


def private_key_lines(text: str) -> Iterator[str]:
    """Yields the lines of private keys, also of one inside a JSON string."""
    for block in text.split("-----BEGIN ")[1:]:
        kind, _, rest = block.partition("-----")
        if "PRIVATE KEY" in kind:
            lines = rest.partition("-----")[0].replace("\\n", "\n").split()
            yield from (line for line in lines if len(line) >= _MIN_RANDOM_CHARS)


def can_mask(value: str) -> bool:
    refers = value.startswith(("$", "<", "{{")) and re.fullmatch(_REFERENCE, value)
    return len(value) >= MIN_SECRET_CHARS and value.lower() not in _COMMON_WORDS and not refers


def spellings(secret: str) -> set[str]:
    """Returns the secret as it is, and escaped for JSON or a URL, in hex and in base64."""
    from urllib.parse import quote, quote_plus

    data = secret.encode(errors="replace")
    escaped = orjson.dumps(data.decode()).decode()[1:-1]
    found = {secret, escaped, quote(data), quote(data, safe=""), quote_plus(data)}
    found |= {data.hex(), data.hex().upper()}
    for offset in range(3):
        # Only the characters that do not depend on the bytes before and after the secret.
        encoded = binascii.b2a_base64(bytes(offset) + data).decode()
        core = encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        if len(core) >= _MIN_ENCODED_CHARS:
            found |= {core, core.replace("+", "-").replace("/", "_")}
    return found


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if "\n" in value:
        # Output may number or indent the lines of a key, so each stands for itself.
        yield from private_key_lines(value)
        for line in map(str.strip, value.splitlines()):
            is_field = line.startswith(("-----", '"'))
            yield from _secrets_in("" if is_field else name, line)
    elif re.match(r"[\w+:.-]{1,40}://", value):
        yield from _secrets_in_url(value)
    elif _names_secret(name):
        if not value.startswith(("/", "./", "~/")) or _looks_random(value):
            yield value
        if value.startswith(("Bearer ", "Basic ")):
            yield value.partition(" ")[2]
    elif _looks_random(value) and not name.upper().endswith(_PUBLIC_ENDINGS):
        yield value
    else:
        yield from _secrets_in_fields(value)


def _secrets_in_url(url: str) -> Iterator[str]:
    from urllib.parse import unquote

    address, _, query = url.partition("://")[2].partition("?")
    login, _, place = address.rpartition("@")
    user, _, password = login.partition(":")
    if password != user and not password.startswith("$"):
        yield from (password, unquote(password))
    # A DSN carries its key as the user, and a webhook in its path.
    yield from filter(_looks_random, (user, *place.split("/")[1:]))
    yield from _secrets_in_fields(query)


def _secrets_in_fields(text: str) -> Iterator[str]:
    """Yields the secret values in a query, a connection string or JSON."""
    for name, value in re.findall(r"""\b(\w++)["']?(?:=|: ?(?=["']))["']?([^&;"']+)""", text):
        if _names_secret(name):
            yield value


def _names_secret(name: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return not name.endswith(_DESCRIPTIVE_ENDINGS + _PUBLIC_ENDINGS) and bool(
        re.search(_SECRET_NAME, name)
    )


def _looks_random(value: str) -> bool:
    """Tells whether a value looks generated.

    Generated keys change between letters and digits, or cases, far more often than names do.
    """
    if len(value) < _MIN_RANDOM_CHARS or not re.fullmatch(r"[\w+/=.:~-]+", value):
        return False
    if value.startswith(_KEY_PREFIXES):
        return True
    changes = len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z]{2})", value))
    longest = max(map(len, re.split(r"[^A-Za-z0-9+]", value)))
    return changes >= 3 and longest >= 12 and not value.startswith(("./", "~/", "/tmp/", "/nix/"))
