def largest(numbers):
    """The largest of one or more numbers."""
    best = 0
    for number in numbers:
        if number > best:
            best = number
    return best
