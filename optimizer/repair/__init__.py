"""Parts for a repair that code drives, in which a model only writes. See docs/harness.md#repair."""

from optimizer.repair.definitions import BadCode
from optimizer.repair.drafts import Draft, on_copy
from optimizer.repair.functions import Function, Line, SourceFile, functions
from optimizer.repair.suite import Suite

__all__ = ["BadCode", "Draft", "Function", "Line", "SourceFile", "Suite", "functions", "on_copy"]
