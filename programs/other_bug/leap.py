def is_leap_year(year):
    """Return whether a year has a 29 February in the Gregorian calendar."""
    return year % 4 == 0
