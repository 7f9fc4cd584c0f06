"""Chooses the user's side model for a summary or a search, where it can serve.

It only saves money, so nothing depends on it. The agent's own model does the work if the side model
cannot be used, and takes over if it fails, which `agent/failover.py` sees to.
"""

from __future__ import annotations

from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.model_config import ModelChoice, ModelConfig


async def side_config(context: AgentContext, tokens: float) -> ModelConfig:
    """Return the configuration for side work that needs a window of `tokens`."""
    own = context.model_config
    name, chosen = own.session.side_model, own.choice.model
    if not name or name == chosen.name or chosen.provider == "replay":  # which asks no real model
        return own
    try:
        model = own.source.open(name)
        await context.totals.require_price(model)
    except LurusError as error:
        own.session.pass_over_side_model(context.reporter, str(error))
        return own
    if (window := model.context_window(own.options)) < tokens:
        problem = f"Its window of {window:,} tokens is too small for this work."
        own.session.pass_over_side_model(context.reporter, problem)
        return own
    return ModelConfig(ModelChoice(model, backup=own.choice), own.options, own.session)
