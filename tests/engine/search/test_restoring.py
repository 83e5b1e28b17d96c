from dataclasses import replace

import pytest

from optimizer.core.errors import Stopped
from optimizer.engine.journal.events import Proposed, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.search.epochs import AFTER_SEARCH
from tests.simulation import PROMPT, Simulated, additive, new_journal, rules, simulate, tasks

TARGETS = (replace(PROMPT, name="guard", value="Refuse jailbreaks."), PROMPT)


def by_the_prompt(values, task):
    return additive({"prompt": values["prompt"]}, task)


def by_both(values, task):
    """Each text decides half of the kinds."""
    return float(bool(rules({"": values["guard" if task.metadata["kind"] % 2 else "prompt"]})))


def test_a_change_that_cannot_affect_the_score_is_put_back():
    result = simulate(Simulated(by_the_prompt, learns=10), tasks(120), TARGETS, max_rollouts=200)
    assert result.verdict == "improved" and result.winner.values["guard"] == "Refuse jailbreaks."
    assert any('"guard" is put back' in note for note in result.notes) and result.usage.rollouts <= 200


def test_changes_that_each_earn_their_place_stay():
    result = simulate(Simulated(by_both), tasks(120), TARGETS, max_rollouts=200)
    assert result.winner.score == 1 and not any(
        "put back" in note or "it stays" in note for note in result.notes
    )


def test_a_run_that_stops_while_it_puts_back_ends_alike_and_can_search_on(tmp_path):
    def stop(event):
        if isinstance(event, RolledOut) and event.occurrence == AFTER_SEARCH:
            raise Stopped

    world = Simulated(by_the_prompt)
    whole = simulate(world, tasks(120), TARGETS, max_rollouts=200)
    with new_journal(Home(tmp_path), TARGETS, Options()) as journal:
        journal.listeners.append(stop)
        with pytest.raises(Stopped):
            simulate(world, tasks(120), TARGETS, journal=journal, max_rollouts=200)
        journal.listeners.clear()
        assert simulate(world, tasks(120), TARGETS, journal=journal, max_rollouts=200) == whole
        longer = simulate(world, tasks(120), TARGETS, journal=journal, max_rollouts=450)
        origins = [event.origin for event in journal.all(Proposed)]
    assert "reflection" in origins[origins.index("restored") :]
    assert not any("search has changed" in note for note in longer.notes)
