"""Imported by the process that jobs are forked from: what every job would otherwise load for itself."""

from importlib import import_module

import py3langid

for name in (
    "optimizer_server.execution",
    "optimizer.engine.reports.page",
    "genai_prices.data",
    "gepa",
    "httpcore2",
    "httpx2",
    "scipy.special",
    "uvicorn",
):
    import_module(name)
py3langid.rank("It unpacks its model on first use.")
