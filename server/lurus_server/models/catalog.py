"""Turns a model's name into a model. Nothing else in the daemon reaches a provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.models.accounts import Account, Accounts
from lurus_server.models.endpoint import Endpoint
from lurus_server.models.prices import ListedModelInfo, ModelInfo, look_up
from lurus_server.models.remote import RemoteModel

if TYPE_CHECKING:
    import trio

    from lurus_protocol.requests import Login
    from lurus_protocol.results import ModelEntry, ProviderEntry
    from lurus_server.config.home import Home
    from lurus_server.models.base import Listener, Model
    from lurus_server.models.endpoint import Pools
    from lurus_server.models.prices import Question
    from lurus_server.models.recording.recorder import Recorder


class Catalog:
    def __init__(
        self, home: Home, nursery: trio.Nursery, *, start_model: str | None, record: str | None
    ) -> None:
        """Note the flags. LURUS_API_KEY and LURUS_BASE_URL serve only `start_model`'s provider."""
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

    def keys(self) -> list[str]:
        return self._accounts.keys()

    def providers(self) -> list[ProviderEntry]:
        return self._accounts.entries()

    async def list_models(self, name: str) -> list[ModelEntry]:
        """List a provider's chat models, under the names that `open` takes."""
        from lurus_server.models.entries import describe
        from lurus_server.models.listing import list_models

        if name == "local":
            return [
                {"name": n, "contextWindow": None, "prices": None, "vision": False, "efforts": []}
                for n in ("local", "local/small")
            ]
        if name == "replay":
            raise LurusError("usage", "replay has no list: name a recording, as replay/FILE.")
        account = self._accounts.account(name)
        endpoint = Endpoint(*account, self._pools)
        listed = sorted((await list_models(endpoint)).items())
        known = await look_up([_question(account, endpoint, model) for model, _ in listed])
        return [describe(account.provider, *a, b) for a, b in zip(listed, known, strict=True)]

    async def login(self, request: Login) -> None:
        if request["provider"] == "local":
            self.open("local")  # raises without the extra, before a useless default is saved
        await self._accounts.login(request)

    async def logout(self, provider: str | None) -> None:
        await self._accounts.logout(provider)

    def _open_remote(self, account: Account, model: str) -> Model:
        provider, endpoint = account.provider, Endpoint(*account, self._pools)

        async def reach(listener: Listener) -> Endpoint:
            return endpoint

        info = ModelInfo()
        if provider.dialect != "ollama":  # whose models share names with hosted ones, not prices
            question = _question(account, endpoint, model)
            info = ListedModelInfo(question, self._home.cache, self._nursery)
        return RemoteModel(provider, model, reach, info)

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


def _question(account: Account, endpoint: Endpoint, model: str) -> Question:
    price_list = account.provider.price_list or ""
    # Ports on loopback come and go, and no price list has them.
    by_address = not price_list and not endpoint.address.origin.loopback
    return model, price_list, account.url.partition("?")[0] if by_address else ""


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.strip().partition("/")
    return provider, model
