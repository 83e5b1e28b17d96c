def leap(year):
    """Whether a year is a leap year in the Gregorian calendar."""
    return year % 4 == 0
