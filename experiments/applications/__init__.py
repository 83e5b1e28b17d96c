"""Public applications, each unchanged and alone in its own environment, optimized on a scripted model."""
