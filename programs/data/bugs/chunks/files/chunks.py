def chunks(items, size):
    """Lists of size items each; the last may be shorter."""
    return [items[i : i + size] for i in range(0, len(items) - 1, size)]
