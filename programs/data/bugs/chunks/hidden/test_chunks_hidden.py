from chunks import chunks


def test_other_cases():
    assert chunks([], 2) == []
    assert chunks([7], 3) == [[7]]
    assert chunks([1, 2, 3, 4], 2) == [[1, 2], [3, 4]]
