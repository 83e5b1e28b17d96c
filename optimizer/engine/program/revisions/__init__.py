"""A program as it was at a git revision, for `compare --base`."""
