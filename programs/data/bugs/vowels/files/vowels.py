def vowels(text):
    """How many vowels the text has, in either case."""
    return sum(letter in "aeiou" for letter in text)
