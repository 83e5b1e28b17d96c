"""A rollout's only way out: an OpenAI-compatible endpoint with budgets, retries and a record."""

from optimizer.engine.gateway.declared import cost_caveat, require_model
from optimizer.engine.gateway.server import Gateway
from optimizer.engine.gateway.session import Session
from optimizer.engine.models.meter import Meter

__all__ = ["Gateway", "Meter", "Session", "cost_caveat", "require_model"]
