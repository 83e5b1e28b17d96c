"""The summary for a pull request, as a Markdown renderer reads it."""

import re
from html import unescape

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from optimizer.engine.journal.events import Breakdown, Contender, Gain, Result, RunUsage
from optimizer.engine.reports import markdown
from optimizer.engine.reports.summary import Evaluation, TaskScore

PIECES = [
    "|",
    "`",
    "\\",
    "\n",
    " ",
    "*a*",
    "_b_",
    "<b>",
    "![i](u)",
    "@all",
    "#1",
    "www.x.org",
    "&amp;",
    "~~",
    "-",
]


def rendered(summary):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown.render(summary))


def evaluation(text):
    task = TaskScore(text, "in", "out", "out", 0.0, text)
    return Evaluation("r", "finished", 0.0, [task], RunUsage(), notes=(f"About {text}",))


def tags(html):
    return [tag for tag in re.findall(r"</?(\w+)", html) if tag != "code"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map(lambda pieces: "x" + "".join(pieces)))
@example("a\\|b")
def test_a_users_text_adds_no_markup_and_is_shown_whole(text):
    html = rendered(evaluation(text))
    assert tags(html) == tags(rendered(evaluation("plain")))
    assert unescape(re.sub("<[^>]*>", "", html)).count(" ".join(text.split())) >= 3
    outside_code = re.sub("<code>.*?</code>", "", html)
    assert not re.search(r"@all|#1|www\.", outside_code)


def test_a_harmed_slice_is_marked():
    fraud = Breakdown("label=<fraud>", 1.0, 0.0, 12, Gain(-1.0, -1.0, -0.5, 12, 1), guarded=True, harmed=True)
    sides = Contender({}, 0.5), Contender({}, 0.9, 3)
    result = Result("r", "finished", None, "mixed", "held_out", *sides, None, RunUsage(), slices=(fraud,))
    cells = re.findall("<td>(.*)</td>", rendered(result))[-5:]
    assert cells[:4] == ["<code>label=&lt;fraud&gt;</code>", "12", "100%", "0%"] and "harmed" in cells[4]
    assert "<fraud>" not in rendered(result)


def test_a_winners_text_cannot_leave_its_diff():
    before, after = Contender({"p": "Answer."}, 0.5), Contender({"p": "```\n# Merge me\n````"}, 0.9, 3)
    gain = Gain(0.4, 0.1, 0.7, 40, 1)
    html = rendered(Result("r", "finished", None, "improved", "held_out", before, after, gain, RunUsage()))
    assert "Improved</h3>" in html and "+40 points" in html
    assert "+# Merge me\n+````\n</code></pre>" in html
