"""Where a text may be cut under --minimize."""

import pytest

from optimizer.engine.search.proposers.entries import passages


@pytest.mark.parametrize(
    "entry",
    [
        "Input: lost card {0}\nAnswer: cards\n",
        "Message: It broke. Send {0} more.\nTeam: returns\n",
        "Example {0}:\nText: one\ntwo\n\nSummary: three\nfour\n\n",
        "Q: Is it {0}? Say so. A: Yes. It is.\n",
        "- Rule {0} holds. Except on Sundays.\n",
        "{0}. Ask for the number,\nand wait for it.\n",
        "- Topic {0}\n  - One case\n  - Another\n",
        "- Topic {0}\n\n  More about it.\n\n",
        "label_{0}:\n  What it means. And more.\n",
        '"It broke. Send {0}." -> "returns"\n',
        '{{\n"input": {0},\n\n"output": 2\n}}\n',
        "<example>\nIt is {0}.\n\nSo it is.\n</example>\n",
        "```\nx = {0}\n\ny = 2\n```\n",
        "This sentence, number {0}, is long enough to have been wrapped by an editor\nat its margin.\n",
        "Plain line {0}.\n",
        "Sentence number {0} ends here. ",
    ],
)
@pytest.mark.parametrize("count", [2, 5])
def test_entries_can_be_left_out_one_by_one_and_never_by_halves(entry, count):
    entries = [entry.format(number) for number in range(1, count + 1)]
    assert passages("".join(entries)) == entries


def test_a_text_that_is_indented_as_a_whole_is_still_divided():
    parts = [
        "Sort the mail.\n",
        "    Input: a\n    Output: b\n",
        "    Input: c\n    Output: d\n\n",
        "    Be brief.",
    ]
    assert passages("".join(parts)) == parts
