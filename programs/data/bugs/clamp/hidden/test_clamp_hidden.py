from clamp import clamp


def test_other_cases():
    assert clamp(-3, 0, 10) == 0
    assert clamp(4, 0, 10) == 4
    assert clamp(9, 1, 5) == 5
