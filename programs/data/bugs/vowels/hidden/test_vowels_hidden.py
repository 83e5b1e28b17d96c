from vowels import vowels


def test_other_cases():
    assert vowels("") == 0
    assert vowels("OUTSIDE") == 4
    assert vowels("banana") == 3
