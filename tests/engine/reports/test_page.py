import re
from html import unescape
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer.engine.journal import events
from optimizer.engine.journal.home import Home
from optimizer.engine.reports import html
from optimizer.engine.reports.changes import by_words
from optimizer.engine.reports.charts import costs, curve, tree
from tests.engine.reports import journals


class Page(HTMLParser):
    def __init__(self, journal):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html(journal).encode().decode())
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_page_tells_the_whole_run_and_loads_nothing():
    page = Page(journals.finished(Home()))
    for text in (
        "Improved",
        "95% interval: +12.5 to +67.5 points, from 2 tasks",
        "Use one word.",
        "Tasks fixed: 1",
        "Capital of fixed?",
        "Tasks broken: 1",
        "Got Lyon.",
        "#2 · 100",
        "The text is empty.",
        "$0.0100",
        "landlock",
    ):
        assert text in page.text
    assert page.tags.count("svg") == 3
    assert not {"script", "link", "img"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


@pytest.mark.parametrize(
    ("verdict", "said", "unsaid"),
    [
        ("unconfirmed", "apply first --force", "Improved"),
        ("no_gain", "baseline stays the winner", "optimize apply"),
    ],
)
def test_a_weak_result_is_not_dressed_up(verdict, said, unsaid):
    text = Page(journals.finished(Home(), verdict=verdict)).text
    assert said in text and "−12.5" in text and unsaid not in text


def test_model_and_user_text_stays_text():
    markup = '</pre></title><script>alert(1)</script><img src=x onerror="y">{{ 7 * 7 }}'
    winner = journals.WINNER | {"system": markup + "\ud800"}
    journal = journals.begin(Home(), goal=markup, program="/project/<img>.py")
    journals.search(journal, winner)
    journal.append(events.Reflected(1, 0, markup, "", "", events.Usage(), refusal=markup))
    journals.conclude(journal, winner=winner, text=markup)
    page = Page(journal)
    assert not {"script", "img"} & set(page.tags)
    assert page.text.count(markup) >= 6


def verdict_section(journal):
    section = html(journal).partition('<section id="verdict"')[2].partition("</section>")[0]
    return " ".join(re.sub("<[^>]*>", " ", unescape(section)).split())


def test_what_limits_a_result_stands_beside_its_verdict():
    journal = journals.begin(Home())
    journals.search(journal)
    journals.conclude(
        journal,
        baseline=events.Contender(journals.BASELINE, 0.9997),
        faults=events.Faults(3, 4),
        commonest_fault="KeyError: 'city'",
        stopped_early=True,
        more_pairs=40,
    )
    said = verdict_section(journal)
    for text in (
        "out of 100 99.97",
        "Tasks broken 1",
        "Faults 7",
        "3 of the baseline's and 4 of the candidate's. The commonest cause: KeyError: 'city'",
        "overstated",
        "40 more pairs",
    ):
        assert text in said


def test_a_long_output_shows_its_end_and_can_be_read_in_full():
    output = "Let me think. " * 100 + "The middle. " + "Hmm. " * 100 + "So it is Lyon."
    journal = journals.begin(Home())
    journals.search(journal)
    journals.conclude(journal, text=output)
    page = html(journal)
    folded = re.search('id="fixed1-old-output"><summary>(.*?)</summary>', page, re.DOTALL)[1]
    assert "So it is Lyon." in folded and "The middle." not in folded
    assert f">{output}<" in page


def test_a_cheaper_winner_comes_with_its_saving_its_model_and_a_plot_of_score_against_cost():
    journal = journals.moved(Home())
    said, text = verdict_section(journal), Page(journal).text
    for words in ("Cheaper", "5 points allowed", "from $0.0040 to $0.000300", "90% to 95%", "agreement"):
        assert words in said
    assert "needs the model openai/small" in said
    assert "Baseline on openai/large Candidate 2 on openai/small" in said
    assert "Score against cost" in text and "optimize apply first" in text and "--force" not in text


def test_the_line_of_a_cost_plot_passes_only_through_what_nothing_cheaper_equals():
    found = [(1.0, 10, False), (0.5, 2, False), (0.5, 5, False), (1.0, 8, False), (0.9, 1, True)]
    scores = [
        events.Validated(id, score, 2, id, False, dropped, cost=cost)
        for id, (score, cost, dropped) in enumerate(found)
    ]
    plot = costs(scores, "{:g}".format)
    assert [label for _, label in plot.x_ticks] == ["0", "2", "4", "6", "8", "10"]
    assert plot.best == [((20, 50), (80, 50)), ((80, 50), (80, 0)), ((80, 0), (100, 0))]
    assert len(plot.points) == 5


def test_the_best_so_far_leaves_out_leaders_that_a_race_has_undone():
    found = [(0, 0.5, 0, True), (1, 0.75, 1, True), (2, 1.0, 2, True), (2, 0.25, 5, False), (0, 0.5, 5, True)]
    plot = curve([events.Validated(id, score, 2, rollouts, best) for id, score, rollouts, best in found])
    assert plot.points == {0: (0, 50), 1: (20, 25), 2: (40, 75)}
    assert plot.best == [((0, 50), (40, 50))]


def test_a_comparison_and_an_evaluation_have_reports():
    text = Page(journals.compared(Home(), "compared")).text
    for words in (
        "B is worse",
        "a/quiz.py",
        "openai/small",
        "0.25 s",
        "Tasks broken: 1",
        "Lyon",
        "Timed out.",
    ):
        assert words in text
    unfinished = Page(journals.comparing(Home(), "stopped")).text
    assert "Not finished" in unfinished and "Unclear" not in unfinished
    journal = journals.evaluated(Home(), "evaluated")
    assert "Score 50%" in verdict_section(journal) and "Faults 1" in verdict_section(journal)
    assert "Capital of Peru?" in Page(journal).text and "Capital of France?" not in Page(journal).text


def test_an_unfinished_run_has_a_page_at_every_stage():
    journal = journals.begin(Home())
    assert "Not tested yet" in Page(journal).text
    journals.search(journal)
    text = Page(journal).text
    assert "Not tested yet" in text and "Use one word." in text and "95%" not in text


def test_a_large_run_shows_its_best_candidates_and_counts_the_rest():
    journal = journals.begin(Home())
    for id in range(1, 500):
        journal.append(events.Proposed(id, journals.BASELINE | {"system": f"Rule {id}."}, (id // 2,)))
        journal.append(events.Validated(id, id / 500, 2, 4 * id, best=True))
    page = Page(journal)
    assert "Rule 499." in page.text and "weaker ones are not shown" in page.text
    assert page.tags.count("details") < 80


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=30))
def test_in_the_tree_no_two_candidates_overlap_and_parents_lie_left(picks):
    candidates = {0: events.Proposed(0, {})}
    for id, pair in enumerate(picks, 1):
        candidates[id] = events.Proposed(id, {}, tuple({each % id for each in pair}))
    places = tree(candidates).places
    assert len(set(places.values())) == len(candidates)
    assert all(places[parent][0] < places[id][0] for id in candidates for parent in candidates[id].parents)


@given(st.text("ab \n"), st.text("ab \n"))
def test_a_diff_holds_the_new_text_and_every_old_word(old, new):
    runs = by_words(old, new)
    assert "".join(text for mark, text in runs if mark != "del") == new
    assert " ".join(text for mark, text in runs if mark != "ins").split() == old.split()


def test_a_score_on_training_tasks_is_not_called_validation():
    with journals.begin(Home()) as journal:
        journal.append(events.Validated(0, 0.25, 16, 16, best=True, split="train"))
        page = html(journal)
    assert "25 on 16 training tasks, not validated" in page and "A pale dot" in page
    assert "25 on validation" not in page
