"""What a user's own optimizer needs. See docs/optimizers.md."""

from optimizer.engine.search.context import Candidate, SearchContext

__all__ = ["Candidate", "SearchContext"]
