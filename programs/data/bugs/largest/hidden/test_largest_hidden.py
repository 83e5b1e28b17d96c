from largest import largest


def test_other_cases():
    assert largest([-7]) == -7
    assert largest([1, 9, 3]) == 9
    assert largest([-4000, -3000]) == -3000
