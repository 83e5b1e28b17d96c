"""The formats in which programs call models, each with its translation to chat completions and back."""
