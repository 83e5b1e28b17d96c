from clamp import clamp


def test_clamp():
    assert clamp(12, 0, 10) == 10
