from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

from optimizer.core.errors import Outage, UsageError
from optimizer.engine.journal.home import Home
from optimizer_server.endings import Ending
from optimizer_server.queue import Queue, Ticket
from optimizer_server.schemas import Refusal


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    return (
        request.getfixturevalue("postgres") if request.param == "postgres" else f"sqlite:///{tmp_path}/q.db"
    )


@pytest.fixture
def queue(url):
    with closing(Queue(url, Home(), limit=20)) as opened:
        yield opened


def submit(queue, key=None, fingerprint="same"):
    ticket = Ticket(kind="agent", program="a.py", options={}, key=key, fingerprint=fingerprint)
    return queue.submit(ticket, {"files": {"a.py": "\0 é"}})


def together(function, count):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: function(), range(count)))


def test_racing_submissions_never_overfill_it_and_racing_servers_never_share_a_job(queue):
    def offer():
        with suppress(Refusal):
            return submit(queue).id

    def take_all():
        taken = []
        while queue.page(limit=1, status="queued")[0]:
            taken.append(queue.take("someone", 60))
        return [each.id for each in taken if each]

    accepted = list(filter(None, together(offer, 40)))
    assert len(accepted) == 20
    assert sorted(id for ids in together(take_all, 8) for id in ids) == sorted(accepted)
    assert queue.files(accepted[0]) == {"files": {"a.py": "\0 é"}}


def test_a_key_makes_one_job_however_often_it_is_sent(queue):
    assert len({each.id for each in together(lambda: submit(queue, "key"), 16)}) == 1
    with pytest.raises(Refusal, match="another body"):
        submit(queue, "key", "different")


def test_a_server_that_lost_its_lease_cannot_settle(queue):
    submit(queue)
    first = queue.take("first", 60)
    queue.settle(first, Ending("queued"))
    second = queue.take("second", 60)
    assert queue.settle(first, Ending("failed")) is None
    assert queue.settle(second, Ending("finished")) == "finished"


def test_an_answer_that_comes_while_the_agent_runs_is_not_lost(queue):
    submit(queue)
    taken = queue.take("server", 60)
    queue.answer(taken.id, "1", {"approve": True})
    assert queue.settle(taken, Ending("paused")) == "queued"
    assert queue.settle(queue.take("server", 60), Ending("paused")) == "paused"


@pytest.mark.parametrize(("ending", "expected"), [("queued", "cancelled"), ("finished", "finished")])
def test_a_cancel_outlives_its_server_but_not_a_finish(queue, ending, expected):
    submit(queue)
    taken = queue.take("server", 60)
    queue.cancel(taken.id)
    assert queue.settle(taken, Ending(ending)) == expected


def test_a_search_takes_its_text_as_it_is(queue):
    submit(queue)
    ticket = Ticket(kind="comparison", program="a.py", options={"against": "100%_B.py"}, fingerprint="")
    id = queue.submit(ticket, {}).id
    for text in ("%_b", "%", id[-8:] + "\0"):
        assert [found.id for found in queue.page(10, search=text)[0]] == [id]


def test_a_sign_out_is_kept_until_its_session_would_have_ended(queue):
    for session, expiry in (("over", 1), ("live", 2**33), ("live", 2**33)):
        queue.sign_out(session, expiry)
    assert list(map(queue.has_signed_out, ("over", "live", "other"))) == [False, True, False]


def test_servers_that_start_together_agree(url):
    for each in together(lambda: Queue(url, Home(), limit=1), 4):
        assert each.page(limit=1) == ([], None)
        each.close()


def test_a_server_with_another_home_is_turned_away(queue, url, tmp_path):
    with pytest.raises(UsageError, match="must share OPTIMIZE_HOME"):
        Queue(url, Home(tmp_path / "other"), limit=1)


def test_a_newer_format_is_refused(queue, url):
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as db:
        db.execute(sa.text("UPDATE optimize_service SET format = 99"))
    engine.dispose()
    with pytest.raises(UsageError, match="format 99"):
        Queue(url, Home(), limit=1)


def test_an_error_does_not_show_the_databases_password(postgres):
    with pytest.raises(Outage, match="does not exist") as caught:
        Queue(postgres.replace("jobs@", "jobs:hunter2@") + "_absent", Home(), limit=1)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("address", ["jobs.db", "mysql://host/name", "sqlite://", "postgresql://h:port/x"])
def test_other_databases_are_refused(address):
    with pytest.raises(UsageError, match="--database must be"):
        Queue(address, Home(), limit=1)
