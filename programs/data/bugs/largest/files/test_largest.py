from largest import largest


def test_largest():
    assert largest([-5, -2]) == -2
