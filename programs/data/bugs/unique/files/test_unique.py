from unique import unique


def test_unique():
    assert unique([3, 1, 3]) == [3, 1]
