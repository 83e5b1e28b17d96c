from vowels import vowels


def test_vowels():
    assert vowels("Apple") == 2
