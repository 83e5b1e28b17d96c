"""Targets that `File(...)` marks: a whole file, or one string in YAML, JSON, TOML or Python."""
