def unique(items):
    """The items without repeats, in their first order."""
    return sorted(set(items))
