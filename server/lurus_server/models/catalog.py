"""Turns a model's name into a model. Nothing else in the daemon reaches a provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.models.accounts import Account, Accounts
from lurus_server.models.endpoint import Endpoint, checked_address
from lurus_server.models.prices import ListedModelInfo, ModelInfo, look_up
from lurus_server.models.providers import PRESETS
from lurus_server.models.remote import RemoteModel
from lurus_server.models.served import OllamaWindow, ServedWindow

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    import trio

    from lurus_protocol.requests import Login
    from lurus_protocol.results import ModelEntry, ProviderEntry
    from lurus_server.config.home import Home
    from lurus_server.models.base import Model
    from lurus_server.models.company.tokens import TokenSource
    from lurus_server.models.endpoint import Pools
    from lurus_server.models.prices import Question
    from lurus_server.models.providers import Provider
    from lurus_server.models.recording.recorder import Recorder
    from lurus_server.models.remote import Reach
    from lurus_server.secrets.values import Word

_CLOUD_PRICES = {"bedrock": "aws", "vertex": "google", "azure": "azure"}


class Catalog:
    def __init__(
        self,
        home: Home,
        nursery: trio.Nursery,
        *,
        start_model: str | None,
        record: str | None,
        mask: Callable[[list[str]], None] = lambda secrets: None,
    ) -> None:
        """Note the flags. LURUS_API_KEY and LURUS_BASE_URL serve only `start_model`'s provider.

        `mask` is told each credential that is fetched.
        """
        self._mask = mask
        self._tokens: dict[str, tuple[Account, TokenSource]] = {}
        self._home = home
        self._nursery = nursery
        self._accounts = Accounts(home, start_model and _split(start_model)[0])
        self._record = record
        self._recorder: Recorder | None = None
        self._pools: Pools = {}
        self._own: dict[str, Model] = {}
        self._remote: dict[str, tuple[Account, Model]] = {}

    def open(self, name: str | None) -> Model:
        """Return the model of this name, without using the network."""
        if not name or not (name := name.strip()):
            raise LurusError(
                "no_model",
                "No model is chosen. Run `lurus login`, pass --model PROVIDER/NAME, or try "
                "--model local, which needs no account.",
            )
        provider, model = _split(name)
        if provider in ("local", "replay"):
            if name not in self._own:
                self._own[name] = self._open_own(name)
            return self._recorded(self._own[name])
        account = self._accounts.account(provider)
        if not model:
            raise LurusError(
                "no_model",
                f"{provider} is a provider. Name one of its models, as {provider}/NAME; "
                "`lurus models` lists them.",
            )
        if name not in self._remote or self._remote[name][0] != account:
            self._remote[name] = account, self._open_remote(account, model)
        return self._recorded(self._remote[name][1])

    def keys(self) -> list[str | Word]:
        return self._accounts.keys()

    def providers(self) -> list[ProviderEntry]:
        return self._accounts.entries()

    async def list_models(self, name: str) -> list[ModelEntry]:
        """List a provider's chat models, under the names that `open` takes."""
        from lurus_server.models.entries import describe
        from lurus_server.models.listing import offered

        if name == "local":
            return [
                {"name": n, "contextWindow": None, "prices": None, "vision": False, "efforts": []}
                for n in ("local", "local/small")
            ]
        if name == "replay":
            raise LurusError("usage", "replay has no list: name a recording, as replay/FILE.")
        account = self._accounts.account(name)
        endpoint = await self._reach(account, account.provider)()
        listed = sorted((await offered(account.provider, endpoint)).items())
        # Ollama's models share names with hosted ones, but not prices.
        questions = [
            _question(account, m if account.provider.api != "ollama" else "") for m, _ in listed
        ]
        known = await look_up(questions) if listed else []
        return [describe(account.provider, *a, b) for a, b in zip(listed, known, strict=True)]

    async def login(self, request: Login) -> None:
        if request["provider"] == "local":
            self.open("local")  # raises without the extra, before a useless default is saved
        await self._accounts.login(request)

    async def logout(self, provider: str | None) -> None:
        await self._accounts.logout(provider)

    def _open_remote(self, account: Account, model: str) -> Model:
        provider, sent_name = account.provider, model
        if provider.cloud:
            from lurus_server.models.company.clouds import for_model

            provider, sent_name = for_model(provider, model)
        reach = self._reach(account, provider)
        info = ModelInfo()
        served: ServedWindow | None = None
        if provider.api == "ollama":
            served = OllamaWindow(model, reach, self._nursery)
        elif provider.dialect != "ollama":
            info = ListedModelInfo(_question(account, model), self._home.cache, self._nursery)
            if not provider.cloud and provider.price_list in (None, "openrouter"):
                served = ServedWindow(model, reach, self._nursery)
        if "contextWindow" in provider.settings and provider.api != "ollama":
            served = None
        remote = RemoteModel(provider, sent_name, lambda listener: reach(), info, served)
        remote.name = f"{provider.name}/{model}"
        if not ("api" in provider.settings or provider.dialect or provider.cloud):
            remote.find_ollama = lambda: self._as_ollama(account, model)
        return remote

    async def _as_ollama(
        self, account: Account, model: str
    ) -> tuple[Provider, Reach, ServedWindow] | None:
        """Return the server as Ollama, unless it is a gateway that passes on only `/v1`."""
        from lurus_server.models.listing import fetch, understood

        settings = PRESETS["ollama"].settings | account.provider.settings
        provider = account.provider._replace(settings=settings)
        reach = self._reach(account, provider)
        served = OllamaWindow(model, reach, self._nursery)
        try:
            with understood(endpoint := await reach()):
                await fetch(endpoint, "/api/version")
            await served.wait()
        except LurusError:
            return None
        return provider, lambda listener: reach(), served

    def _reach(self, account: Account, provider: Provider) -> Callable[[], Awaitable[Endpoint]]:
        """Return a function that gives the endpoint. Faulty settings are refused at once."""
        tokens = self._token_source(account) if account.renews else None
        key, url = tokens or account.key, account.url
        if provider.api == "ollama":
            url = url.strip().rstrip("/").removesuffix("/v1")
        if not provider.cloud:
            endpoint = Endpoint(provider, url, key, self._pools)

            async def fixed() -> Endpoint:
                if tokens:
                    await tokens.get()
                return endpoint

            return fixed

        from lurus_server.models.company import clouds

        if provider.cloud == "bedrock" or (tokens and "apiKeyCommand" not in provider.settings):
            clouds.require_library(provider.cloud)

        async def in_cloud() -> Endpoint:
            token = await tokens.get() if tokens else None
            return Endpoint(provider, clouds.address(provider, url, token), key, self._pools)

        return in_cloud

    def _token_source(self, account: Account) -> TokenSource:
        """Return the source that all of a provider's models share."""
        from lurus_server.models.company.tokens import TokenSource

        name = account.provider.name
        if name not in self._tokens or self._tokens[name][0] != account:
            self._tokens[name] = account, TokenSource(account.provider, self._mask)
        return self._tokens[name][1]

    def _open_own(self, name: str) -> Model:
        if _split(name)[0] == "local":
            from lurus_server.models.embedded import embedded_model

            return embedded_model(name, self._home.cache, self._nursery, self._pools)
        from lurus_server.models.recording.replay import ReplayModel

        return ReplayModel(name, self._record)

    def _recorded(self, model: Model) -> Model:
        if self._record is None:
            return model
        from lurus_server.models.recording.recorder import RecordedModel, Recorder

        if not self._recorder:
            self._recorder = Recorder(self._record)
        return RecordedModel(model, self._recorder)


def _question(account: Account, model: str) -> Question:
    provider = account.provider
    price_list = _CLOUD_PRICES.get(provider.cloud) or provider.price_list or ""
    # Ports on loopback come and go, and no price list has them.
    by_address = not price_list and not checked_address(account.url).origin.loopback
    return model, price_list, account.url.partition("?")[0] if by_address else ""


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.strip().partition("/")
    return provider, model
