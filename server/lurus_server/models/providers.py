"""The table of providers, and how user settings change and extend it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lurus_server.config.formats import ProviderSettings

NO_SERVER = ("local", "replay")  # providers that have no address and no key


class Provider(NamedTuple):
    name: str
    settings: ProviderSettings
    key_variable: str | None = None
    suggested_model: str | None = None
    price_list: str | None = None  # its id in genai-prices
    dialect: str = ""  # whose quirks of Chat Completions it has

    @property
    def api(self) -> str:
        return self.settings.get("api", "openai-chat")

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
            {"baseUrl": "http://localhost:11434/v1", "needsKey": False, "stallSeconds": 1800},
            dialect="ollama",
        ),
    )
}


def all_providers(own: dict[str, ProviderSettings]) -> dict[str, Provider]:
    providers = dict(PRESETS)
    for name, settings in own.items():
        if name not in NO_SERVER:
            preset = providers.get(name) or Provider(name, {})
            providers[name] = preset._replace(settings=preset.settings | settings)
    return providers
