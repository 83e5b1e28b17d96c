"""Models by name: the embedded one and any OpenAI-compatible endpoint, behind one call."""

from optimizer.models.backend import Attempts
from optimizer.models.faults import BadRequest
from optimizer.models.names import default_model, is_embedded
from optimizer.models.pool import ModelInfo, Models, shared
from optimizer.models.prices import Price

__all__ = ["Attempts", "BadRequest", "ModelInfo", "Models", "Price", "default_model", "is_embedded", "shared"]
