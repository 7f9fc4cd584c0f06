"""The table of providers, and how user settings change and extend it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lurus_server.config.formats import ProviderSettings

NO_SERVER = ("local", "replay")  # providers that have no address and no key
# Ollama's default of 4,096 tokens hardly holds the tools; a whole window may not fit in memory.
OLLAMA_WINDOW = 32_768


class Provider(NamedTuple):
    name: str
    settings: ProviderSettings
    key_variable: str | None = None
    suggested_model: str | None = None
    price_list: str | None = None  # its id in genai-prices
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


PRESETS = {
    provider.name: provider
    for provider in (
        Provider(
            "anthropic",
            {"api": "anthropic", "baseUrl": "https://api.anthropic.com/v1"},
            "ANTHROPIC_API_KEY",
            "claude-sonnet-5-6",
            "anthropic",
        ),
        Provider(
            "openai",
            {"api": "openai", "baseUrl": "https://api.openai.com/v1"},
            "OPENAI_API_KEY",
            "gpt-6.2-sol",
            "openai",
        ),
        Provider("openai-chat", {}),
        Provider(
            "openrouter",
            {"baseUrl": "https://openrouter.ai/api/v1"},
            "OPENROUTER_API_KEY",
            "anthropic/claude-sonnet-5.6",
            "openrouter",
            "openrouter",
        ),
        Provider(
            "gemini",
            {"baseUrl": "https://generativelanguage.googleapis.com/v1beta/openai"},
            "GEMINI_API_KEY",
            "gemini-3.8-flash",
            "google",
            "gemini",
        ),
        Provider(
            "deepseek",
            {"baseUrl": "https://api.deepseek.com/v1"},
            "DEEPSEEK_API_KEY",
            "deepseek-v4-pro",
            "deepseek",
            "deepseek",
        ),
        Provider(
            "mistral",
            {"baseUrl": "https://api.mistral.ai/v1", "streamOptions": False},
            "MISTRAL_API_KEY",
            "mistral-medium-latest",
            "mistral",
            "mistral",
        ),
        Provider(
            "ollama",
            {
                "api": "ollama",
                "baseUrl": "http://localhost:11434/v1",
                "needsKey": False,
                "stallSeconds": 1800,
            },
            dialect="ollama",
        ),
        Provider(
            "bedrock", {"cloud": "bedrock"}, None, "global.anthropic.claude-sonnet-5-6", "aws"
        ),
        Provider("vertex", {"cloud": "vertex"}, None, "claude-sonnet-5-6", "google"),
        Provider("azure", {"cloud": "azure"}, price_list="azure"),
    )
}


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
