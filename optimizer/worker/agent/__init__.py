"""Running an agent under a replay of its saved calls."""
