from leap import leap


def test_other_cases():
    assert leap(2000)
    assert leap(2024)
    assert not leap(2100)
    assert not leap(2023)
