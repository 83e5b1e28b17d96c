"""The durable queue: what was asked for and which server is at it. Progress is in the journals alone."""

import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from optimizer.core.errors import Outage, UsageError
from optimizer.core.values import Status
from optimizer.engine.journal.events import RunKind
from optimizer.engine.journal.home import Home
from optimizer_server.endings import record_cancel
from optimizer_server.schemas import Refusal

FORMAT = 1
SQLITE_FILE = "jobs.db"
ACTIVE = ("queued", "running")

_tables = sa.MetaData()
_service = sa.Table(
    "optimize_service",
    _tables,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("home", sa.Text, nullable=False),
)
_jobs = sa.Table(
    "optimize_jobs",
    _tables,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("program", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("error", sa.JSON),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("key", sa.Text, unique=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("owner", sa.Text),
    sa.Column("due", sa.Double, nullable=False, default=0),
    sa.Column("cancelling", sa.Boolean, nullable=False, default=False),
    sa.Column("crashes", sa.Integer, nullable=False, default=0),
    sa.Column("mark", sa.BigInteger, nullable=False, default=0),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("answers", sa.JSON, nullable=False),
    sa.Index("optimize_jobs_by_status", "status", "number"),
)
_uploads = sa.Table(
    "optimize_uploads",
    _tables,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("files", sa.Text, nullable=False),
)


@dataclass(frozen=True)
class Ticket:
    """A job's row."""

    number: int
    id: str
    kind: RunKind
    program: str
    status: Status
    error: str | None
    created: float
    updated: float
    key: str | None
    fingerprint: str
    owner: str | None
    due: float
    """Running: when the owner's lease ends. Queued: the earliest time to start."""
    cancelling: bool
    crashes: int
    mark: int
    """Where the journal stood at the last request to resume. An ending before it is not this attempt's."""
    options: dict[str, Any]
    answers: dict[str, dict[str, Any]]

    @property
    def searches(self) -> bool:
        return self.kind == "optimization" and not self.options.get("dry_run")


class Queue:
    def __init__(self, url: str | None, home: Home, *, limit: int) -> None:
        self._home = home
        self._limit = limit
        home.path.mkdir(parents=True, exist_ok=True)
        home.hide()
        self._engine = _connect(url or sa.URL.create("sqlite", database=str(home.path / SQLITE_FILE)))
        self.name = self._engine.url.set(query={}).render_as_string(hide_password=True)
        with self._transaction() as db:
            if db.dialect.name == "postgresql":
                # Servers that start together would otherwise race to create the tables.
                db.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('optimize_service'))"))
            else:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            _service.create(db, checkfirst=True)
            self._check(db, home)
            _tables.create_all(db)

    def _check(self, db: sa.Connection, home: Home) -> None:
        id_file = home.path / "service-id"
        found = db.execute(sa.select(_service)).first()
        if found is None:
            if not id_file.exists():
                id_file.write_text(secrets.token_hex(8))
            db.execute(_service.insert().values(format=FORMAT, home=id_file.read_text()))
        elif found.format > FORMAT:
            raise UsageError(
                f"{self.name} has format {found.format}, and this release reads up to {FORMAT}. Upgrade."
            )
        elif not id_file.exists() or id_file.read_text() != found.home:
            raise UsageError(
                f"The jobs in {self.name} keep their journals in another folder than {home.path}. "
                "Servers that share a database must share OPTIMIZE_HOME too."
            )

    def submit(
        self,
        *,
        kind: RunKind,
        program: str,
        options: Mapping[str, Any],
        files: Mapping[str, Any],
        key: str | None,
        fingerprint: str,
    ) -> Ticket:
        """Store a job with its files, or return the one that was stored under `key`."""
        with self._transaction(exclusive=True) as db:
            if earlier := self._admit(db, key, fingerprint):
                return earlier
            now = time.time()
            id = f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(4)}"
            db.execute(_uploads.insert().values(id=id, files=json.dumps(files)))
            row = _jobs.insert().values(
                id=id, kind=kind, program=program, status="queued", created=now, updated=now,
                key=key, fingerprint=fingerprint, options=options, answers={},
            )  # fmt: skip
            return Ticket(**db.execute(row.returning(_jobs)).one()._asdict())

    def earlier(self, key: str | None, fingerprint: str) -> Ticket | None:
        """What `submit` would say before storing anything, so that a retry or a full queue costs little."""
        with self._transaction() as db:
            return self._admit(db, key, fingerprint)

    def _admit(self, db: sa.Connection, key: str | None, fingerprint: str) -> Ticket | None:
        row = db.execute(sa.select(_jobs).where(_jobs.c.key == key)).first() if key else None
        if row is None:
            self._check_room(db)
            return None
        if row.fingerprint != fingerprint:
            raise Refusal(409, f"That Idempotency-Key made job {row.id} from another body. Use a new key.")
        return Ticket(**row._asdict())

    def _check_room(self, db: sa.Connection) -> None:
        if (
            db.execute(sa.select(sa.func.count()).where(_jobs.c.status == "queued")).scalar_one()
            >= self._limit
        ):
            raise Refusal(429, f"The queue is full: {self._limit} jobs are waiting. Try again later.")

    def get(self, id: str) -> Ticket:
        with self._transaction() as db:
            return _find(db, id)

    def files(self, id: str) -> dict[str, dict[str, str]]:
        with self._transaction() as db:
            return dict(json.loads(db.execute(sa.select(_uploads.c.files).filter_by(id=id)).scalar_one()))

    def page(self, *, limit: int, before: int | None = None, status: Status | None = None) -> list[Ticket]:
        """Newest first."""
        query = sa.select(_jobs).order_by(_jobs.c.number.desc()).limit(limit)
        query = query if before is None else query.where(_jobs.c.number < before)
        with self._transaction() as db:
            return [
                Ticket(**row._asdict())
                for row in db.execute(query.filter_by(status=status) if status else query)
            ]

    def running(self) -> list[Ticket]:
        with self._transaction() as db:
            return [
                Ticket(**row._asdict()) for row in db.execute(sa.select(_jobs).filter_by(status="running"))
            ]

    def take(self, owner: str, lease: float) -> Ticket | None:
        """Lease the oldest job that is ready."""
        now = time.time()
        ready = sa.select(_jobs.c.id).where(_jobs.c.status == "queued", _jobs.c.due <= now)
        with self._transaction() as db:
            id = db.scalar(ready.order_by(_jobs.c.number).limit(1).with_for_update(skip_locked=True))
            if id is None:
                return None
            change = _change(id, status="running", owner=owner, due=now + lease).filter_by(status="queued")
            row = db.execute(change.returning(_jobs)).first()
            return Ticket(**row._asdict()) if row else None

    def renew(self, owner: str, ids: Collection[str], lease: float) -> None:
        mine = _jobs.update().where(_jobs.c.owner == owner, _jobs.c.id.in_(ids))
        with self._transaction() as db:
            db.execute(mine.values(due=time.time() + lease))

    def settle(
        self,
        taken: Ticket,
        status: Status,
        error: str | None = None,
        *,
        wait: float = 0,
        crashed: bool = False,
    ) -> Status | None:
        """End a lease. Returns the job's new status, or None if the lease had passed to someone else."""
        with self._transaction(exclusive=True) as db:
            now = _find(db, taken.id, lock=True)
            if now.status != "running" or now.owner != taken.owner:
                return None
            if now.cancelling and status != "finished":
                status, error = "cancelled", None
                record_cancel(self._home, now.id)
            elif status == "paused" and now.answers.keys() != taken.answers.keys():
                status = "queued"
            changes = {"due": time.time() + wait, "crashes": now.crashes + crashed}
            db.execute(_change(now.id, status=status, error=error, owner=None, cancelling=False, **changes))
            return status

    def cancel(self, id: str) -> Ticket:
        """A running job is marked, for its owner to stop. Any other is cancelled at once."""
        with self._transaction(exclusive=True) as db:
            ticket = _find(db, id, lock=True)
            if ticket.status in ("finished", "failed"):
                raise Refusal(409, f"Job {id} has {ticket.status}, so there is nothing to cancel.")
            if ticket.status == "running":
                db.execute(_change(id, cancelling=True))
            else:
                record_cancel(self._home, id)
                db.execute(_change(id, status="cancelled", error=None))
            return _find(db, id)

    def resume(self, id: str, options: Mapping[str, Any], mark: int) -> Ticket:
        with self._transaction(exclusive=True) as db:
            ticket = _find(db, id, lock=True)
            if ticket.status in ACTIVE:
                raise Refusal(409, f"Job {id} is {ticket.status} already.")
            self._check_room(db)
            changes = {"options": {**ticket.options, **options}, "mark": mark, "crashes": 0, "due": 0}
            db.execute(_change(id, status="queued", error=None, **changes))
            return _find(db, id)

    def answer(self, id: str, interrupt: str, answer: Mapping[str, Any]) -> Ticket:
        """Keep an answer until the journal has it. It is never refused for a full queue."""
        with self._transaction(exclusive=True) as db:
            ticket = _find(db, id, lock=True)
            if interrupt in ticket.answers:
                raise Refusal(409, f"Interrupt {interrupt} has been answered already.")
            if ticket.status not in ("paused", *ACTIVE):
                raise Refusal(409, f"Job {id} is {ticket.status}. Resume it before answering.")
            status = "queued" if ticket.status == "paused" else ticket.status
            db.execute(_change(id, status=status, answers={**ticket.answers, interrupt: answer}))
            return _find(db, id)

    def delete(self, id: str, remove_files: Callable[[], object]) -> None:
        """Nobody can resume the job while its files go, and if they cannot, the job stays."""
        with self._transaction(exclusive=True) as db:
            ticket = _find(db, id, lock=True)
            if ticket.status in ACTIVE:
                raise Refusal(409, f"Job {id} is {ticket.status}. Cancel it first, or wait for it to end.")
            remove_files()
            db.execute(_uploads.delete().filter_by(id=id))
            db.execute(_jobs.delete().filter_by(id=id))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, *, exclusive: bool = False) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as db:
                if exclusive:
                    # Writing this one row is a lock that both databases understand.
                    db.execute(_service.update().values(format=_service.c.format))
                yield db
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise Outage(f"Cannot use the database {self.name}: {cause}") from error


def _change(id: str, **values: Any) -> sa.Update:
    return _jobs.update().filter_by(id=id).values(updated=time.time(), **values)


def _find(db: sa.Connection, id: str, *, lock: bool = False) -> Ticket:
    query = sa.select(_jobs).filter_by(id=id)
    row = db.execute(query.with_for_update() if lock else query).first() if id.isprintable() else None
    if row is None:
        raise Refusal(404, f"No job {id[:100]!r}. GET /v1/jobs lists them.")
    return Ticket(**row._asdict())


def _connect(address: str | sa.URL) -> sa.Engine:
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        # A server that hangs in a transaction must not hold up the others.
        arguments = {"connect_timeout": 10, "options": "-c idle_in_transaction_session_timeout=30000"}
        arguments = {name: value for name, value in arguments.items() if name not in url.query}
        try:
            url = url.set(drivername="postgresql+psycopg")
            return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=arguments)
        except ImportError as error:
            raise UsageError("PostgreSQL needs a driver: pip install 'prompt-optimizer[postgres]'") from error
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("--database must be postgresql://USER@HOST/NAME or sqlite:///FILE.")
    url = url.set(database=os.path.abspath(url.database or ""))
    engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": 30})

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")  # A 202 outlives a power cut.

    return engine
