"""The record of a run. MLflow, reports and event streams are views of it."""
