"""Turns a model's name into a model. Nothing else in the daemon reaches a provider."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.models.accounts import Account, Accounts, checked_address
from lurus_server.models.base import Model
from lurus_server.models.company import clouds
from lurus_server.models.company.tokens import TokenSource
from lurus_server.models.endpoint import Endpoint
from lurus_server.models.http.pool import Pool
from lurus_server.models.listing import ServedWindow, describe, offered, probe
from lurus_server.models.prices import UNPRICED, ModelInfo, PriceList, Question
from lurus_server.models.providers import NO_SERVER, PRESETS, Provider, split_name
from lurus_server.models.remote import Backend, RemoteModel

if TYPE_CHECKING:
    from lurus_protocol.requests import Login, ModelEntry
    from lurus_server.models.recording.recorder import RecordingFile


class Catalog:
    """The daemon's models, each opened once for an account. They share their connections."""

    def __init__(
        self,
        home: Home,
        nursery: trio.Nursery,
        pool: Pool,
        *,
        start_model: str | None,
        record: str | None,
        mask: Callable[[list[str]], None] = lambda secrets: None,
    ) -> None:
        """Pass `start_model` to `Accounts`, and tell `mask` each credential that is fetched."""
        self.accounts = Accounts(home, start_model)
        self._cache, self._nursery, self._mask = home.cache, nursery, mask
        self._record = record
        self._recorder: RecordingFile | None = None
        self._pool = pool
        # Each is kept with the account that it was made for, since a login replaces it.
        self._models: dict[str, tuple[Account | None, Model]] = {}
        self._tokens: dict[str, tuple[Account, TokenSource]] = {}

    def open(self, name: str | None) -> Model:
        """Return the model of this name, without using the network."""
        if not name or not (name := name.strip()):
            raise LurusError(
                "no_model",
                "No model is chosen. Run `lurus login`, pass --model PROVIDER/NAME, or try "
                "--model local, which needs no account.",
            )
        provider, model = split_name(name)
        account = None if provider in NO_SERVER else self.accounts.account(provider)
        if account and not model:
            raise LurusError(
                "no_model",
                f"{provider} is a provider. Name one of its models, as {provider}/NAME; "
                "`lurus models` lists them.",
            )
        if name not in self._models or self._models[name][0] != account:
            opened = self._open_remote(name, account, model) if account else self._open_own(name)
            self._models[name] = account, self._recorded(opened)
        return self._models[name][1]

    async def list_models(self, name: str) -> list[ModelEntry]:
        """List a provider's chat models, under the names that `open` takes."""
        if name == "local":
            return [
                {"name": n, "contextWindow": None, "prices": None, "vision": False, "efforts": []}
                for n in ("local", "local/small")
            ]
        if name == "replay":
            raise LurusError("usage", "replay has no list: name a recording, as replay/FILE.")
        account = self.accounts.account(name)
        provider = account.provider
        listed = sorted((await offered(self._endpoint(account, provider))).items())
        questions = [_question(provider, account.url, model) for model, _ in listed]
        known = await PriceList(self._cache).look_up(questions)
        return [describe(provider, *a, b) for a, b in zip(listed, known, strict=True)]

    async def login(self, request: Login) -> None:
        if request["provider"] == "local":
            self.open("local")  # raises without the extra, before a useless default is saved
        await self.accounts.login(request)

    def _open_remote(self, name: str, account: Account, model: str) -> Model:
        provider = account.provider
        backend = self._backend(account, provider, model)
        if "api" in provider.settings or provider.dialect or provider.cloud:
            return RemoteModel(name, backend)
        return RemoteModel(name, backend, find_ollama=lambda: self._as_ollama(account, model))

    def _backend(self, account: Account, provider: Provider, model: str) -> Backend:
        sent_name = model
        if provider.cloud:
            provider, sent_name = clouds.for_model(provider, model)
        endpoint = self._endpoint(account, provider)
        info = ModelInfo(_question(provider, account.url, model), self._cache, self._nursery)
        lists_windows = provider.price_list in ("", "openrouter") and provider.dialect != "ollama"
        if provider.api == "ollama" or (lists_windows and "contextWindow" not in provider.settings):
            return Backend(endpoint, sent_name, info, ServedWindow(model, endpoint, self._nursery))
        return Backend(endpoint, sent_name, info)

    async def _as_ollama(self, account: Account, model: str) -> Backend | None:
        """Return the server as Ollama, unless it is a gateway that passes on only `/v1`."""
        settings = PRESETS["ollama"].settings | account.provider.settings
        backend = self._backend(account, account.provider._replace(settings=settings), model)
        try:
            await probe(backend.endpoint, "/api/version")
            if backend.served:
                await backend.served.wait()
        except LurusError:
            return None
        return backend

    def _endpoint(self, account: Account, provider: Provider) -> Endpoint:
        """Return the endpoint of an account. Faulty settings are refused at once."""
        url = account.url
        if provider.api == "ollama":
            url = url.strip().rstrip("/").removesuffix("/v1")
        finds_credentials = account.renews and "apiKeyCommand" not in provider.settings
        if not provider.cloud:
            checked_address(url)
        elif provider.cloud == "bedrock" or finds_credentials:
            clouds.require_library(provider.cloud)
        key = self._token_source(account) if account.renews else account.key
        return Endpoint(provider, url, key, self._pool)

    def _token_source(self, account: Account) -> TokenSource:
        """Return the source that all of a provider's models share."""
        name = account.provider.name
        if name not in self._tokens or self._tokens[name][0] != account:
            self._tokens[name] = account, TokenSource(account.provider, self._mask)
        return self._tokens[name][1]

    def _open_own(self, name: str) -> Model:
        if split_name(name)[0] == "local":
            from lurus_server.models.local.server import LocalModel

            return LocalModel(name, self._cache, self._nursery, self._pool)
        from lurus_server.models.recording.replay import ReplayModel

        return ReplayModel(name, self._record)

    def _recorded(self, model: Model) -> Model:
        if self._record is None:
            return model
        from lurus_server.models.recording.recorder import RecordedModel, RecordingFile

        if not self._recorder:
            self._recorder = RecordingFile(self._record)
        return RecordedModel(model, self._recorder)


def _question(provider: Provider, url: str, model: str) -> Question:
    """Return what to ask the price lists about a model."""
    if "ollama" in (provider.api, provider.dialect):  # whose models only share hosted ones' names
        return UNPRICED
    # Ports on loopback come and go, and no price list has them.
    by_address = not provider.price_list and not checked_address(url).origin.loopback
    return model, provider.price_list, url.partition("?")[0] if by_address else ""
