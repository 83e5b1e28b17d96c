"""Models by name: the embedded one and the providers' endpoints, behind one call."""

from optimizer.core.faults import BadRequest
from optimizer.core.profile import Profile
from optimizer.engine.models.names import default_model, is_embedded
from optimizer.engine.models.pool import Models, shared
from optimizer.engine.models.prices import Price

__all__ = ["BadRequest", "Models", "Price", "Profile", "default_model", "is_embedded", "shared"]
