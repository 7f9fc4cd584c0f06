"""The table of providers, and how user settings change and extend it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Unpack

if TYPE_CHECKING:
    from lurus_server.config.formats import ProviderSettings

NO_SERVER = ("local", "replay")  # providers that have no address and no key
# Ollama's default of 4,096 tokens hardly holds the tools; a whole window may not fit in memory.
OLLAMA_WINDOW = 32_768
_PRICE_LISTS = {"gemini": "google", "bedrock": "aws", "vertex": "google"}  # where the name differs


class Provider(NamedTuple):
    """A service that serves models: what lurus knows of it, with the user's settings on top."""

    name: str
    settings: ProviderSettings
    key_variable: str | None = None  # only a vendor has one
    suggested_model: str | None = None
    dialect: str = ""  # whose quirks of Chat Completions it has
    path: str = ""  # of a request, where a cloud puts the model's name in it
    quirks: frozenset[str] = frozenset()  # what requests to one of its models must add

    @property
    def api(self) -> str:
        return self.settings.get("api", "openai-chat")

    @property
    def cloud(self) -> str:
        return self.settings.get("cloud", "")

    @property
    def needs_key(self) -> bool:
        return self.settings.get("needsKey", True)

    @property
    def price_list(self) -> str:
        """Return its id in genai-prices, which only clouds and vendors have."""
        seller = self.cloud or (self.name if self.key_variable else "")
        return _PRICE_LISTS.get(seller, seller)


def _vendor(name: str, url: str, model: str, **settings: Unpack[ProviderSettings]) -> Provider:
    """Describe a vendor's service. Without `api`, it has its own dialect of Chat Completions."""
    settings["baseUrl"] = url
    dialect = "" if "api" in settings else name
    return Provider(name, settings, f"{name.upper()}_API_KEY", model, dialect)


_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
_OLLAMA: ProviderSettings = {
    "api": "ollama",
    "baseUrl": "http://localhost:11434/v1",
    "needsKey": False,
    "stallSeconds": 1800,
}
_BUILT_IN = (
    _vendor("anthropic", "https://api.anthropic.com/v1", "claude-sonnet-5-6", api="anthropic"),
    _vendor("openai", "https://api.openai.com/v1", "gpt-6.2-sol", api="openai"),
    Provider("openai-chat", {}),
    _vendor("openrouter", "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.6"),
    _vendor("gemini", _GEMINI_URL, "gemini-3.8-flash"),
    _vendor("deepseek", "https://api.deepseek.com/v1", "deepseek-v4-pro"),
    _vendor("mistral", "https://api.mistral.ai/v1", "mistral-medium-latest", streamOptions=False),
    Provider("ollama", _OLLAMA, dialect="ollama"),
    Provider("bedrock", {"cloud": "bedrock"}, suggested_model="global.anthropic.claude-sonnet-5-6"),
    Provider("vertex", {"cloud": "vertex"}, suggested_model="claude-sonnet-5-6"),
    Provider("azure", {"cloud": "azure"}),
)
PRESETS = {provider.name: provider for provider in _BUILT_IN}


def split_name(name: str) -> tuple[str, str]:
    """Return the two parts of PROVIDER/NAME."""
    provider, _, model = name.strip().partition("/")
    return provider, model


def all_providers(own: dict[str, ProviderSettings]) -> dict[str, Provider]:
    providers = dict(PRESETS)
    for name, settings in own.items():
        if name not in NO_SERVER:
            preset = providers.get(name) or Provider(name, {})
            # An address with a path is a model API's own, such as a gateway's, and no cloud's host.
            if preset.cloud and settings.get("baseUrl", "").strip(" /").count("/") > 2:
                preset = Provider(name, {})
            if "api" not in settings and ":11434/v1" in settings.get("baseUrl", ""):
                preset = preset._replace(settings=preset.settings | {"api": "ollama"})
            providers[name] = preset._replace(settings=preset.settings | settings)
    return providers


def quirks_of(provider: Provider, model: str) -> frozenset[str]:
    """Return what Chat Completions requests must add for this model."""
    model, url = model.lower(), provider.settings.get("baseUrl", "")
    kimi = model.startswith("kimi-") or "api.moonshot." in url
    claude = any(word in model for word in ("claude", "sonnet", "opus", "haiku"))
    needed = {
        "reasoning_content": provider.dialect == "deepseek" or kimi,
        "cache_marks": claude and not provider.dialect and provider.api == "openai-chat",
    }
    return frozenset(quirk for quirk, applies in needed.items() if applies)


def can_search(provider: Provider) -> bool:
    """Tell whether the provider's format has a tool that searches the web."""
    own_tool = provider.api in ("anthropic", "openai") and provider.cloud != "bedrock"
    return own_tool or provider.dialect == "openrouter"
