"""Which address and key each provider has, and logging in and out."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal, NamedTuple

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.models.credentials import checked_key, header_secrets
from lurus_server.models.http.routes import BaseUrl, parse_address
from lurus_server.models.providers import NO_SERVER, Provider, all_providers, split_name
from lurus_server.secrets.values import Word

if TYPE_CHECKING:
    from lurus_protocol.requests import Login, ProviderEntry

KEY_VARIABLE = "LURUS_API_KEY"
URL_VARIABLE = "LURUS_BASE_URL"


class Account(NamedTuple):
    """A provider, with the address and the key that requests to it use."""

    provider: Provider
    url: str  # empty for a cloud's usual host
    key: str | None
    renews: bool  # whether a command or the cloud's library gives the key


class _Key(NamedTuple):
    """A provider's key, and where it comes from."""

    value: str  # empty if it is yet to be fetched
    source: Literal["environment", "stored", "command", "cloud"]
    label: str


class Accounts:
    """The user's accounts with providers.

    The files are read afresh each time, since other processes log in and out too. LURUS_API_KEY
    and LURUS_BASE_URL serve only the provider of `start_model`.
    """

    def __init__(self, home: Home, start_model: str | None) -> None:
        self._home = home
        self._start_provider = split_name(start_model or "")[0] or None

    def account(self, name: str) -> Account:
        """Return the provider's address and key, or raise if a request could not be made."""
        provider = self._provider(name)
        key, url = self._key(provider), self._url(provider)
        if not key and provider.needs_key:
            raise LurusError("not_logged_in", self._how_to_log_in(provider))
        if not url:
            _require_usual_host(provider)
        fixed = checked_key(key.value, key.label) if key and key.value else None
        return Account(provider, url or "", fixed, renews=bool(key and not fixed))

    def keys(self) -> list[str | Word]:
        """Return every secret that a request to any provider could hold."""
        keys: list[str | Word] = [_variable(KEY_VARIABLE), *map(str.strip, self._stored().values())]
        for provider in self._providers().values():
            keys += [_variable(provider.settings.get("apiKeyEnv", "")), *header_secrets(provider)]
        return list(dict.fromkeys(filter(None, keys)))

    def entries(self) -> list[ProviderEntry]:
        local = Provider("local", {"needsKey": False}, suggested_model="local")
        return [self._entry(provider) for provider in (*self._providers().values(), local)]

    async def login(self, request: Login) -> None:
        name = request["provider"]
        if name == "local":
            if "apiKey" in request or "baseUrl" in request:
                raise LurusError("usage", "The provider local takes no key and no address.")
            async with self._home.settings.edit() as settings:
                settings["model"] = _full_name(name, request.get("model", name))
            return
        provider = self._provider(name)
        key = checked_key(request["apiKey"], "That") if "apiKey" in request else None
        old_url = provider.settings.get("baseUrl")
        url = request.get("baseUrl", "").strip() or old_url
        if effective := url or self._url(provider):
            checked_address(effective)
        else:
            _require_usual_host(provider)
        moved = _origin(old_url) != _origin(url)
        # The key for an old address does not count.
        kept = None if moved and old_url else self._key(provider)
        if not key and not kept and _login_needs_key(provider):
            raise LurusError("usage", f"The provider {name} needs an API key. Give one.")
        if moved:
            # First, so that a key given for one server can never go to another.
            await self.logout(name)
            kept = None
        await self._save_settings(provider, request, keyless=not key and not kept)
        if key:
            async with self._home.credentials.edit() as credentials:
                credentials.setdefault("keys", {})[name] = key

    async def logout(self, name: str | None) -> None:
        stored = self._stored()
        if name is not None and name not in stored and name not in NO_SERVER:
            self._provider(name)
        if any(name in (None, each) for each in stored):
            async with self._home.credentials.edit() as credentials:
                keys = credentials.get("keys", {})
                credentials["keys"] = {n: key for n, key in keys.items() if name not in (None, n)}

    async def _save_settings(self, provider: Provider, request: Login, *, keyless: bool) -> None:
        async with self._home.settings.edit() as settings:
            own = settings.get("providers", {}).get(provider.name, {})
            if url := request.get("baseUrl", "").strip():
                own["baseUrl"] = url
            # A cloud has credentials of its own, unless the new address makes it a plain server.
            in_cloud = all_providers({provider.name: own})[provider.name].cloud
            if keyless and provider.needs_key and not in_cloud:
                own["needsKey"] = False
            if own:
                settings.setdefault("providers", {})[provider.name] = own
            if "model" in request:
                settings["model"] = _full_name(provider.name, request["model"])
            elif provider.suggested_model:
                settings.setdefault("model", f"{provider.name}/{provider.suggested_model}")

    def _providers(self) -> dict[str, Provider]:
        return all_providers(self._home.settings.read().get("providers", {}))

    def _provider(self, name: str) -> Provider:
        providers = self._providers()
        if name not in providers:
            raise LurusError(
                "unknown_provider",
                f"There is no provider {name!r}. A model is named PROVIDER/NAME, with one of "
                f"{', '.join([*providers, *NO_SERVER])}. User settings can add others.",
            )
        return providers[name]

    def _stored(self) -> dict[str, str]:
        return self._home.credentials.read().get("keys", {})

    def _url(self, provider: Provider) -> str | None:
        chosen = _variable(URL_VARIABLE) if provider.name == self._start_provider else ""
        return chosen or provider.settings.get("baseUrl")

    def _key(self, provider: Provider) -> _Key | None:
        first = KEY_VARIABLE if provider.name == self._start_provider else ""
        for variable in (first, provider.settings.get("apiKeyEnv", "")):
            if value := _variable(variable):
                return _Key(value, "environment", variable)
        if provider.settings.get("apiKeyCommand"):
            return _Key("", "command", "")
        if stored := self._stored().get(provider.name):
            return _Key(stored, "stored", f"The stored key of {provider.name}")
        return _Key("", "cloud", "") if provider.cloud and provider.needs_key else None

    def _entry(self, provider: Provider) -> ProviderEntry:
        key, url = self._key(provider), self._url(provider)
        if key and key.source == "cloud":  # which only a request can show to be there
            default = self._home.settings.read().get("model", "").partition("/")[0]
            key = key if provider.name in (self._start_provider, default) else None
        return {
            "name": provider.name,
            "baseUrl": url if url and "@" not in url else None,
            "needsKey": _login_needs_key(provider),
            "isCloud": bool(provider.cloud),
            "keySource": key.source if key else None,
            "keyVariable": provider.key_variable,
            "suggestedModel": provider.suggested_model,
        }

    def _how_to_log_in(self, provider: Provider) -> str:
        name = provider.name
        advice = f"There is no key for {name}. Run `lurus login {name}`"
        if not _login_needs_key(provider):
            advice += " (and give no key, if the server takes none)"
        if variable := provider.settings.get("apiKeyEnv"):
            return f"{advice}, or set {variable}."
        if name == self._start_provider:
            return f"{advice}, or set {KEY_VARIABLE}."
        if _variable(KEY_VARIABLE):
            return f"{advice}. {KEY_VARIABLE} serves only the provider that was named at start."
        return f"{advice}."


def checked_address(url: str) -> BaseUrl:
    try:
        if "@" in url.partition("//")[2].partition("/")[0]:
            raise ValueError("it holds a user name or password, which belong in a key or header")
        return parse_address(url)
    except ValueError as error:
        raise LurusError(
            "usage",
            f"The provider's address is unusable: {error}. LURUS_BASE_URL and baseUrl look like "
            "https://example.com/v1.",
        ) from None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _login_needs_key(provider: Provider) -> bool:
    """Say whether a login needs a key. A vendor's does; of other servers, the user says."""
    return provider.settings.get("needsKey", provider.key_variable is not None)


def _origin(url: str | None) -> object:
    return (url or "").strip().lower().split("/")[:3]


def _full_name(provider: str, model: str) -> str:
    model = model.strip()
    return model if model.partition("/")[0] == provider else f"{provider}/{model}"


def _require_usual_host(provider: Provider) -> None:
    """Raise unless the provider can do without an address."""
    if provider.cloud in ("bedrock", "vertex"):
        return
    name = provider.name
    form = "such as https://NAME.services.ai.azure.com" if provider.cloud else "ending in /v1"
    raise LurusError(
        "usage",
        f"The provider {name} has no address. Give one, {form}, to `lurus login "
        f"{name} --base-url URL`, or in {URL_VARIABLE} if this provider is named at start.",
    )
