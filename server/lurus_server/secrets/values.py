"""Which values of variables are secret, and the spellings in which one may be printed."""

from __future__ import annotations

import binascii
import functools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

import orjson

# Anything shorter turns up in ordinary text by chance.
MIN_SECRET_CHARS = 6
_MIN_RANDOM_CHARS = 16
_MIN_ENCODED_CHARS = 10

SECRET_NOUN = (
    "SECRET|TOKEN|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|PRIVATE|KEY|PASS|PWD|PW|PAT|AUTH|SALT|PEPPER"
    "|SIGNATURE|SIG|COOKIE|BEARER|MNEMONIC|PIN"
)
_SECRET_NAME = (
    r"SECRETS?|TOKEN(?!IZ|S)|PASSW(?:OR)?DS?|PASSPHRASE|CREDENTIALS?|PRIVATE|(?:API|ACCESS)KEY"
    r"|AUTHORIZATION|MNEMONIC|_PIN$"
    r"|(?<![A-Z])(?:KEYS?|PASS|PWD|PW|PAT|AUTH|SALT|PEPPER|SIG|SIGNATURE|COOKIE|BEARER)(?![A-Z])"
)
# A name's last noun says what it holds: `TOKEN_LOCATION` is a location. These may follow it.
_QUALIFIERS = (
    r"(?:_?\d|_(?:V\d|BASE|BASE64|B64|HEX|HASH|VALUE|STRING|OLD|NEW|PREVIOUS|PRIMARY|SECONDARY"
    r"|PROD|PRODUCTION|LIVE|STAGING|DEV|TEST|LOCAL|ADMIN|ROOT|READONLY|REPLICA))*"
)
# Keys of tables, caches and queues, and tokens of a language model.
_OTHER_MEANINGS = (
    r"(?:SORT|PARTITION|FOREIGN|RANGE|SHARD|CACHE|ROUTING|STORAGE|OBJECT|PROJECT|LOOKUP|GROUP"
    r"|PRIMARY|QUEUE|INDEX|MESSAGE|_ID|_HOT|SITE|PUBLIC|PUBLISHABLE)_KEYS?$|(?:EOS|BOS|PAD|STOP)_TOKEN$"
)
# `AUTH_URL`, `KEY_FILE` and `TOKEN_TTL` speak of a secret without holding one.
_DESCRIPTIVE_ENDINGS = (
    "_URL", "_URI", "_HOST", "_DOMAIN", "_PORT", "_PATH", "_FILE", "_DIR", "_SOCK", "_NAME",
    "_USER", "_USERNAME", "_EMAIL", "_TYPE", "_MODE", "_METHOD", "_PROVIDER", "_HEADER", "_PREFIX",
    "_ALGORITHM", "_TTL", "_TIMEOUT", "_EXPIRY", "_EXPIRES_IN", "_LIFETIME", "_LENGTH", "_ENABLED",
    "_HASHER", "_ENCODING",
)  # fmt: skip
# These look random, and are no secret.
_PUBLIC_ENDINGS = (
    "_SHA", "_SHA256", "_COMMIT", "_REVISION", "_VERSION", "_MODEL", "_ID", "_ARN", "_DIGEST",
    "_CHECKSUM", "_TAG", "_IMAGE", "_BUCKET", "_HOST", "_DOMAIN", "_ADDRESS", "_FINGERPRINT",
    "PUBLIC_KEY", "PUBLISHABLE_KEY", "SITE_KEY", "_RELEASE",
)  # fmt: skip
_PLACEHOLDER = (
    r"(?i)(?<![a-z0-9])(?:your|my|example|dummy|fake|todo|here|insert|placeholder)(?![a-z0-9])"
    r"|(?:change|replace)[-_ ]?(?:me|this)|x{5}|\*{3}|\.{3}|EXAMPLE(?:KEY)?$"
)
# Such as `django`, `Shopfront`, `created_at`, `my-app` and `604800`, which any code may hold.
_WORD = r"[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[a-z]{1,10}_[a-z]{1,10}|(?=.{,12}$)[a-z]+[.-][a-z]+|\d{,8}"
_COMMON_WORDS = frozenset({
    "password", "passwd", "secret", "masked", "changeme", "change_me", "change-me", "example",
    "default", "development", "production", "staging", "testing", "localhost", "postgres",
    "postgresql", "mariadb", "mongodb", "rabbitmq", "elastic", "docker", "ollama", "enabled",
    "disabled", "required", "optional", "undefined", "placeholder", "username", "database",
    "private", "public", "123456", "12345678", "same-origin", "include", "x-oauth-basic",
})  # fmt: skip
_KEY_PREFIXES = ("sk-", "sk_live_", "sk_test_", "ghp_", "github_pat_", "glpat-", "xox", "AKIA")
_PUBLIC_PREFIXES = ("./", "~/", "/tmp/", "/nix/", "price_", "pk_live_", "pk_test_")
_REFERENCE = r"\$\{[^}]*\}|\$[A-Z_]+|\$\(.*\)|<.*>|\{\{.*"
# Such as `save-exact=true`. In base64, nothing but padding follows a `=`.
_SETTING = r"\ufeff?(?:[a-z][a-z._-]{3,}|[A-Z][A-Z_]{3,})=[^=]"
_ASSIGNMENT = r"""(?mx)
    ^[ \t]*(?:\#[ \t]*)?(?:export[ \t]+)?   # a key that is commented out is often still valid
    ([A-Za-z_][\w.-]*)[ \t]*(?:=|:[ \t])[ \t]*
    (?: "((?>[^"\\]++|\\[\s\S])*+)"(?=[ \t;]*(?:\#|$))
      | '([^']*+)'(?=[ \t;]*(?:\#|$))
      | `([^`]*+)`(?=[ \t;]*(?:\#|$))
      | (.*) )
"""


class Word(NamedTuple):
    """A secret that is also an ordinary word, and so is masked only beside its name."""

    name: str  # or "://" for the password in a URL
    text: str


def parse_env(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values of a `.env` file.

    A value that loaders read differently comes twice.
    """
    # Most projects have no such file, and the pattern takes a millisecond to compile.
    for match in re.finditer(_ASSIGNMENT, text) if text else ():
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
) -> Iterator[str | Word]:
    """Yield the values that are likely to be secret.

    `public` values, such as those of `.env.example`, count only if they look random.
    """
    # A password that is also the database's name would be masked all over the project.
    plain = {value for name, value in variables if not names_secret(name)}
    for name, value in variables:
        for beside, secret in _secrets_in(name, value.strip()):
            if not can_mask(secret):
                continue
            if looks_random(secret):
                yield secret
            elif secret not in public and not _is_only_placeholder(secret):
                is_word = re.fullmatch(r"[\w.-]{,40}" if secret in plain else _WORD, secret)
                yield Word(beside, secret) if is_word and beside else secret


def header_values(name: str, value: str) -> Iterator[str | Word]:
    """Yield what to mask of a secret that is sent in a header, by the header's or variable's name.

    Gateways take stand-ins such as `Bearer anything`, and variables hold the names of teams.
    """
    *before, last = value.split() or [""]
    if not re.fullmatch(_WORD, last):
        yield from dict.fromkeys((last, value.strip()))
    else:
        yield from (Word(each, last) for each in (name, "Bearer"))
        if before:
            yield value.strip()


def secrets_in_login(login: str) -> Iterator[str | Word]:
    """Yield the password of a `user:password`, and the user if that is a token."""
    return secret_values([("", f"https://{login.replace('?', '%3F')}@host")])


def holds_secret(name: str, value: str) -> bool:
    """Return whether a variable may hold a secret, even one that is too weak to be masked."""
    return _mentions_secret(name) or any(secret_values([(name, value)]))


def is_placeholder(value: str) -> bool:
    return bool(re.search(_PLACEHOLDER, value))


def _is_only_placeholder(value: str) -> bool:
    """Return whether it is a stand-in like `my-api-key`, and no password like `my-Rex-2019`."""
    has_one_case = value in (value.lower(), value.upper())
    return has_one_case and is_placeholder(value) and not re.search(r"\d", value)


def values_in_file(text: str) -> Iterator[str | Word]:
    """Yield the secret values of a file of credentials in any format, as far as they stand out."""
    is_one_word = len(words := text.split(maxsplit=1)) == 1
    if is_one_word and not any(mark in text for mark in ':{"') and not re.match(_SETTING, words[0]):
        yield from words  # the file is the key
    # In Kubernetes manifests, `key: database-url` only names a secret.
    yield from secret_values([("" if n == "key" else n, value) for n, value in parse_env(text)])
    found = [pair for line in text.splitlines() for pair in _secrets_in_fields(line)]
    found += re.findall(r"(?i)\b(password)[ >]([^\s<]+)", text)
    for url in re.findall(r"\b\w{1,20}://[^\s\"'<]+", text):
        found += _secrets_in_url(url)
    for name, value in found:
        yield Word(name, value) if re.fullmatch(_WORD, value) else value


def private_key_lines(text: str) -> Iterator[str]:
    """Yield the lines of private keys, also of one inside a JSON string."""
    for block in text.split("-----BEGIN ")[1:]:
        kind, _, rest = block.partition("-----")
        if "PRIVATE KEY" in kind:
            lines = rest.partition("-----")[0].replace("\\n", "\n").split()
            yield from (line for line in lines if len(line) >= _MIN_RANDOM_CHARS)


def can_mask(value: str) -> bool:
    refers = value.startswith(("$", "<", "{{")) and re.fullmatch(_REFERENCE, value)
    return len(value) >= MIN_SECRET_CHARS and value.lower() not in _COMMON_WORDS and not refers


def spellings(secret: str) -> set[str]:
    """Return the secret as it is, and escaped for JSON or a URL, in hex and in base64."""
    data = secret.encode(errors="replace")
    escaped = orjson.dumps(data.decode()).decode()[1:-1]
    found = {secret, escaped, quote(data), quote(data, safe=""), quote_plus(data)}
    found |= {data.hex(), data.hex().upper(), in_utf16(secret)}
    for offset in range(3):
        # Only the characters that do not depend on the bytes before and after the secret.
        encoded = binascii.b2a_base64(bytes(offset) + data).decode()
        core = encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        if len(core) >= _MIN_ENCODED_CHARS:
            found |= {core, core.replace("+", "-").replace("/", "_")}
    return found


def in_utf16(text: str) -> str:
    """Return ASCII text as it looks when a UTF-16 file is printed."""
    return "\0".join(text)


def _secrets_in(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yield each secret in a value, after the name that stands beside it."""
    if "\n" in value:
        # Output may number or indent the lines of a key, so each stands for itself.
        yield from ((name, line) for line in private_key_lines(value))
        for line in map(str.strip, value.splitlines()):
            is_field = line.startswith(("-----", '"'))
            yield from _secrets_in("" if is_field else name, line)
    elif re.match(r"[\w+:.-]{1,40}://", value):
        yield from _secrets_in_url(value)
    elif login := re.match(r"[\w.-]{1,60}:(.+)@(?:tcp|unix)\(", value):  # MySQL's driver for Go
        yield "", login[1]
    elif names_secret(name):
        if not value.startswith(("/", "./", "~/")) or looks_random(value):
            yield name, value
        if value.startswith(("Bearer ", "Basic ")):
            yield "", value.partition(" ")[2]  # no name stands beside it
    elif looks_random(value) and (
        value.startswith(_KEY_PREFIXES) or not _upper(name).endswith(_PUBLIC_ENDINGS)
    ):
        yield name, value
    elif _mentions_secret(name) and re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^\s/,]{8,}", value):
        yield name, value  # as in `DB_PASSWORD_REPLICA`
    else:
        yield from _secrets_in_fields(value)


def _secrets_in_url(url: str) -> Iterator[tuple[str, str]]:
    address, _, query = url.partition("://")[2].partition("?")
    login, _, place = address.rpartition("@")
    user, _, password = login.partition(":")
    if password != user and not password.startswith("$"):
        yield from (("://", password), ("://", unquote(password)))
    # A DSN carries its key as the user, and a webhook in its path.
    yield from (("", part) for part in (user, *place.split("/")[1:]) if looks_random(part))
    yield from _secrets_in_fields(query)


def _secrets_in_fields(text: str) -> Iterator[tuple[str, str]]:
    """Yield the secret values in a query, a connection string or JSON."""
    for name, value in re.findall(r"""\b(\w++)["']?(?:=|: ?(?=["']))["']?([^&;"']+)""", text):
        if names_secret(name):
            yield name, value


@functools.lru_cache(4096)
def names_secret(name: str) -> bool:
    ending = f"(?:{_SECRET_NAME}){_QUALIFIERS}$"
    return _mentions_secret(name) and bool(re.search(ending, _upper(name)))


def _mentions_secret(name: str) -> bool:
    name = _upper(name)
    if name.endswith(_DESCRIPTIVE_ENDINGS + _PUBLIC_ENDINGS) or re.search(_OTHER_MEANINGS, name):
        return False
    return bool(re.search(_SECRET_NAME, name))


def _upper(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()


def looks_random(value: str) -> bool:
    """Return whether a value looks generated.

    Generated keys change between letters and digits, or cases, far more often than names do.
    """
    if len(value) < _MIN_RANDOM_CHARS or not re.fullmatch(r"[\w+/=.:~-]+", value):
        return False
    if value.startswith(_KEY_PREFIXES):
        return "xxxxxxxx" not in value.lower()
    changes = len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z]{2})", value))
    runs = re.findall(r"[A-Za-z0-9+]{12,}", value)
    has_long_run = any(not (run.isalpha() and run.islower()) for run in runs)
    return changes >= 3 and has_long_run and not value.startswith(_PUBLIC_PREFIXES)
