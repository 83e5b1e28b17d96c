from leap import is_leap_year


def test_ordinary_years():
    assert is_leap_year(2024) and not is_leap_year(2023)


def test_century():
    assert not is_leap_year(1900)


def test_fourth_century():
    assert is_leap_year(2000)
