from median import median


def test_odd_length():
    assert median([3, 1, 2]) == 2


def test_even_length():
    assert median([1, 2, 3, 4]) == 2.5


def test_even_length_unsorted():
    assert median([10, 2]) == 6
