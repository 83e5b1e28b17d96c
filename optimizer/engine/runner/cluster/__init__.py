"""Rollouts on a Ray cluster. The search, the gateway, the budget and the journal stay on the driver."""

from optimizer.engine.runner.cluster.runner import RayRunner

__all__ = ["RayRunner"]
