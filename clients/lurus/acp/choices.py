"""Presents a session's settings as the editor's modes and configuration options."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp.editor import Json
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS

if TYPE_CHECKING:
    from lurus_protocol.requests import ModelEntry

_MODES = {
    "agent": "Edits files and runs commands, with your approval",
    "ask": "Answers questions, and changes nothing",
    "plan": "Changes nothing until you approve its plan",
}
_EFFORTS = {effort: effort.title() for effort in SESSION_FLAGS["--effort"]["choices"]}
_APPROVALS = {"ask": "Ask first", "sandboxed": "Ask only beyond the sandbox"}
# Each setting's label, its ACP category, and the name of each value. A picker shows only its
# current value, whose name must therefore speak for itself.
_SELECTS: dict[str, tuple[str, str, dict[str, str]]] = {
    "mode": ("Mode", "mode", {mode: mode.title() for mode in _MODES}),
    "model": ("Model", "model", {}),
    "effort": ("Effort", "thought_level", _EFFORTS),
    "thinkingMode": ("Thinking", "model_config", {"on": "Thinking on", "off": "Thinking off"}),
    "approvals": ("Approvals", "_approvals", _APPROVALS),
}


def settings_in(state: Json) -> Json:
    return {name: state[name] for name in (*_SELECTS, "maxMode") if name in state}


def modes(settings: Json) -> Json:
    offered = [{"id": id_, "name": id_.title(), "description": it} for id_, it in _MODES.items()]
    return {"currentModeId": settings["mode"], "availableModes": offered}


def config_options(settings: Json, models: list[ModelEntry]) -> list[Json]:
    options = []
    for name, (label, category, names) in _SELECTS.items():
        if current := settings.get(name):
            if name == "model":
                values = _model_values(current, models)
            else:
                values = [{"value": value, "name": text} for value, text in names.items()]
            about = {"id": name, "name": label, "category": category, "type": "select"}
            options.append({**about, "currentValue": current, "options": values})
    return options


def _model_values(current: str, models: list[ModelEntry]) -> list[Json]:
    about = {current: ""} | {model["name"]: _describe(model) for model in models}
    return [
        {"value": name, "name": name, **({"description": about[name]} if about[name] else {})}
        for name in sorted(about)
    ]


def _describe(model: ModelEntry) -> str:
    window, prices, efforts = model["contextWindow"], model["prices"], model["efforts"]
    facts = [
        window and f"{window:,} tokens",
        prices and f"${prices['input']:g} in, ${prices['output']:g} out per million",
        model["vision"] and "images",
        efforts and f"effort {', '.join(efforts)}",
    ]
    return " · ".join(str(fact) for fact in facts if fact)


def check_choice(name: str, value: str) -> None:
    """Refuse an unknown option or value. Any model passes, since providers' lists have gaps."""
    if name not in _SELECTS:
        raise LurusError("invalid_request", f"No option {name!r}. Use: {', '.join(_SELECTS)}.")
    _, _, known = _SELECTS[name]
    if known and value not in known:
        raise LurusError("invalid_request", f"No {name} {value!r}. Use: {', '.join(known)}.")
