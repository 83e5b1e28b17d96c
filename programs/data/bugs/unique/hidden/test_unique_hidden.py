from unique import unique


def test_other_cases():
    assert unique([]) == []
    assert unique(["b", "a", "b", "c"]) == ["b", "a", "c"]
    assert unique([2, 9, 1]) == [2, 9, 1]
