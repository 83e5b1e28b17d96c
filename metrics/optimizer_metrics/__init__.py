"""Goal metrics. Each returns a `Score` whose feedback a reflector can act on."""

from optimizer_metrics.answers import contains, exact, regex, token_f1
from optimizer_metrics.combining import combine
from optimizer_metrics.command import command
from optimizer_metrics.judging import judge
from optimizer_metrics.pass_rate import pass_rate
from optimizer_metrics.preferring import prefer
from optimizer_metrics.quantities import numeric
from optimizer_metrics.structures import json_fields
from optimizer_metrics.trajectory import called, called_before, max_steps, never_called

__all__ = [
    "called", "called_before", "combine", "command", "contains", "exact", "json_fields", "judge",
    "max_steps", "never_called", "numeric", "pass_rate", "prefer", "regex", "token_f1",
]  # fmt: skip
