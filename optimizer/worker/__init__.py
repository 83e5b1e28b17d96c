"""What runs a program in the application's own Python, in a rollout and under `exec`."""
