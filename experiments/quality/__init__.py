"""What the harness and the optimizer are worth, on public data and a real model."""
