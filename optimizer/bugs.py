"""Make tasks from a repository, by planting single bugs that its tests catch. See docs/harness.md#repair."""

from optimizer.engine.bugs.planting import Bug, plant

__all__ = ["Bug", "plant"]
