def clamp(value, low, high):
    """The nearest number to value from low to high."""
    return max(low, value)
