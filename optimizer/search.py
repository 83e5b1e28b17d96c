"""What a user's own optimizer needs. See docs/verdict.md#the-search."""

from optimizer.engine.search.context import Candidate, SearchContext

__all__ = ["Candidate", "SearchContext"]
