"""The user's program as the engine reads it: its project, its targets and its tasks."""
