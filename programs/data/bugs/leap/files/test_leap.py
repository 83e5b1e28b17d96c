from leap import leap


def test_leap():
    assert not leap(1900)
