"""Paying for rollouts: each is recorded once, and none is begun past a cap."""
