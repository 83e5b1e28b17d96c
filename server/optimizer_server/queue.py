"""The durable queue: what was asked for and which server is at it. Progress is in the journals alone."""

import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from optimizer.core.errors import Outage, UsageError
from optimizer.core.values import Status
from optimizer.engine.journal.events import RunKind
from optimizer.engine.journal.home import Home
from optimizer_server.endings import Ending, has_finished, record_cancel
from optimizer_server.schemas import Refusal

FORMAT = 1
SQLITE_FILE = "jobs.db"
ACTIVE = ("queued", "running")
RESUMED = "resumed"
"""Among a job's options, what resumes have changed. They lie apart, so that a refusal can undo them."""


class _Row(DeclarativeBase):
    type_annotation_map = {str: sa.Text, float: sa.Double, dict[str, Any]: sa.JSON}  # noqa: RUF012


_service = sa.Table(
    "optimize_service",
    _Row.metadata,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("home", sa.Text, nullable=False),
)
_sign_outs = sa.Table(
    "optimize_sign_outs",
    _Row.metadata,
    sa.Column("session", sa.Text, primary_key=True),
    sa.Column("expiry", sa.BigInteger, nullable=False),
)


class _Upload(_Row):
    __tablename__ = "optimize_uploads"

    id: Mapped[str] = mapped_column(primary_key=True)
    files: Mapped[str]


class Ticket(_Row):
    """A job's row. Outside the queue it is a copy of what the row was."""

    __tablename__ = "optimize_jobs"
    __table_args__ = (sa.Index("optimize_jobs_by_status", "status", "number"),)

    number: Mapped[int] = mapped_column(sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[RunKind] = mapped_column(sa.Text)
    program: Mapped[str]
    status: Mapped[Status] = mapped_column(sa.Text, default="queued")
    error: Mapped[str | None] = mapped_column(sa.JSON)
    created: Mapped[float]
    updated: Mapped[float]
    key: Mapped[str | None] = mapped_column(unique=True)
    fingerprint: Mapped[str]
    owner: Mapped[str | None]
    due: Mapped[float] = mapped_column(default=0)
    """Running: when the owner's lease ends. Queued: the earliest time to start."""
    cancelling: Mapped[bool] = mapped_column(default=False)
    crashes: Mapped[int] = mapped_column(default=0)
    mark: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    """Where the journal stood at the last request to resume. An ending before it is not this attempt's."""
    options: Mapped[dict[str, Any]]
    answers: Mapped[dict[str, Any]] = mapped_column(default=dict)

    @property
    def searches(self) -> bool:
        return self.kind == "optimization" and not self.options.get("dry_run")

    @property
    def resumed(self) -> dict[str, Any]:
        return dict(self.options.get(RESUMED, {}))

    @property
    def all_options(self) -> dict[str, Any]:
        return self.options | self.resumed

    def was_resumed_with(self, changes: Mapping[str, Any]) -> bool:
        return RESUMED in self.options and changes.items() <= self.resumed.items()

    def undo_resumes(self) -> None:
        """The journal keeps those of their changes that the run has taken."""
        self.options = self.options | {RESUMED: {}}


class Queue:
    def __init__(self, url: str | None, home: Home, *, limit: int) -> None:
        self._home = home
        self._limit = limit
        home.path.mkdir(parents=True, exist_ok=True)
        home.hide()
        self._engine = _connect(url or sa.URL.create("sqlite", database=str(home.path / SQLITE_FILE)))
        self.name = self._engine.url.set(query={}).render_as_string(hide_password=True)
        with self._transaction() as session:
            db = session.connection()
            if db.dialect.name == "postgresql":
                # Servers that start together would otherwise race to create the tables.
                db.execute(sa.text("SELECT pg_advisory_xact_lock(hashtext('optimize_service'))"))
            else:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            _service.create(db, checkfirst=True)
            self._check(db, home)
            _Row.metadata.create_all(db)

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

    def submit(self, ticket: Ticket, files: Mapping[str, Any]) -> Ticket:
        """Store a job with its files, or return the one that was stored under its key."""
        with self._transaction(exclusive=True) as db:
            if earlier := self._admit(db, ticket):
                return earlier
            ticket.id = f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(4)}"
            ticket.created = ticket.updated = time.time()
            db.add_all([ticket, _Upload(id=ticket.id, files=json.dumps(files))])
            return ticket

    def earlier(self, ticket: Ticket) -> Ticket | None:
        """What `submit` would say before storing anything, so that a retry or a full queue costs little."""
        with self._transaction() as db:
            return self._admit(db, ticket)

    def _admit(self, db: Session, ticket: Ticket) -> Ticket | None:
        found = db.scalar(sa.select(Ticket).filter_by(key=ticket.key)) if ticket.key else None
        if found is None:
            self._check_room(db)
        elif found.fingerprint != ticket.fingerprint:
            raise Refusal(409, f"That Idempotency-Key made job {found.id} from another body. Use a new key.")
        return found

    def _check_room(self, db: Session) -> None:
        waiting = db.execute(sa.select(sa.func.count()).where(Ticket.status == "queued")).scalar_one()
        if waiting >= self._limit:
            raise Refusal(429, f"The queue is full: {self._limit} jobs are waiting. Try again later.")

    def get(self, id: str) -> Ticket:
        with self._transaction() as db:
            return _find(db, id)

    def files(self, id: str) -> dict[str, dict[str, str]]:
        with self._transaction() as db:
            return dict(json.loads(db.execute(sa.select(_Upload.files).filter_by(id=id)).scalar_one()))

    def page(
        self,
        limit: int,
        cursor: int | None = None,
        status: Status | None = None,
        kind: RunKind | None = None,
        search: str = "",
    ) -> tuple[list[Ticket], int | None]:
        """Jobs, newest first, and the next page's cursor if there is one. `search` is in a program or id."""
        query = sa.select(Ticket).order_by(Ticket.number.desc()).limit(limit + 1)
        query = query if cursor is None else query.where(Ticket.number < cursor)
        query = query.filter_by(status=status) if status else query
        query = query.filter_by(kind=kind) if kind else query
        if search:
            names = (Ticket.id, Ticket.program, Ticket.options["against"].as_string())
            text = search.replace("\0", "")
            query = query.where(sa.or_(*(name.icontains(text, autoescape=True) for name in names)))
        with self._transaction() as db:
            found = list(db.scalars(query))
        return found[:limit], found[limit - 1].number if len(found) > limit else None

    def running(self) -> list[Ticket]:
        with self._transaction() as db:
            return list(db.scalars(sa.select(Ticket).filter_by(status="running")))

    def take(self, owner: str, lease: float) -> Ticket | None:
        """Lease the oldest job that is ready."""
        now = time.time()
        ready = sa.select(Ticket.id).where(Ticket.status == "queued", Ticket.due <= now)
        with self._transaction() as db:
            id = db.scalar(ready.order_by(Ticket.number).limit(1).with_for_update(skip_locked=True))
            if id is None:
                return None
            unless_taken = sa.update(Ticket).filter_by(id=id, status="queued")
            change = unless_taken.values(status="running", owner=owner, due=now + lease, updated=now)
            return db.scalar(change.returning(Ticket))

    def renew(self, owner: str, ids: Collection[str], lease: float) -> None:
        mine = sa.update(Ticket).where(Ticket.owner == owner, Ticket.id.in_(ids))
        with self._transaction() as db:
            db.execute(mine.values(due=time.time() + lease))

    def settle(self, taken: Ticket, ending: Ending) -> Status | None:
        """End a lease. Returns the job's new status, or None if the lease had passed to someone else."""
        with self._changing(taken.id) as (_, ticket):
            if ticket.status != "running" or ticket.owner != taken.owner:
                return None
            ticket.status, ticket.error = ending.status, ending.error
            if ending.refused:
                ticket.undo_resumes()
            if ticket.cancelling and ending.status != "finished":
                self._cancel(ticket)
            elif ending.status == "paused" and ticket.answers.keys() != taken.answers.keys():
                ticket.status = "queued"
            ticket.owner, ticket.cancelling = None, False
            ticket.due = time.time() + ending.wait
            ticket.crashes += ending.crashed
            return ticket.status

    def cancel(self, id: str) -> Ticket:
        """A running job is marked, for its owner to stop. Any other is cancelled at once."""
        with self._changing(id) as (_, ticket):
            if ticket.status in ("finished", "failed"):
                raise Refusal(409, f"Job {id} has {ticket.status}, so there is nothing to cancel.")
            if ticket.status == "running":
                ticket.cancelling = True
            else:
                self._cancel(ticket)
            return ticket

    def _cancel(self, ticket: Ticket) -> None:
        record_cancel(self._home, ticket.id)
        ticket.status, ticket.error = "cancelled", None
        if has_finished(self._home, ticket.id, 0):  # A longer search had not begun.
            ticket.status = "finished"
            ticket.undo_resumes()

    def resume(self, id: str, submitted: Mapping[str, Any], changes: Mapping[str, Any], mark: int) -> Ticket:
        with self._changing(id) as (db, ticket):
            if ticket.status in ACTIVE and ticket.was_resumed_with(changes) and not ticket.cancelling:
                return ticket
            if ticket.status in ACTIVE:
                raise Refusal(409, f"Job {id} is {ticket.status} already.")
            self._check_room(db)
            ticket.status, ticket.error = "queued", None
            ticket.options = {**submitted, RESUMED: {**ticket.resumed, **changes}}
            ticket.mark, ticket.crashes, ticket.due = mark, 0, 0
            return ticket

    def answer(self, id: str, interrupt: str, answer: Mapping[str, Any]) -> Ticket:
        """Keep an answer until the journal has it. It is never refused for a full queue."""
        with self._changing(id) as (_, ticket):
            if earlier := ticket.answers.get(interrupt):
                if earlier == answer:
                    return ticket
                how = "approved" if earlier["approve"] else "rejected"
                raise Refusal(409, f"That request has been {how} already, so this answer was not used.")
            if ticket.status not in ("paused", *ACTIVE):
                raise Refusal(409, f"Job {id} is {ticket.status}. Resume it before answering.")
            if ticket.status == "paused":
                ticket.status = "queued"
            ticket.answers = {**ticket.answers, interrupt: answer}
            return ticket

    def delete(self, id: str, remove_files: Callable[[], object]) -> None:
        """Nobody can resume the job while its files go, and if they cannot, the job stays."""
        with self._changing(id) as (db, ticket):
            if ticket.status in ACTIVE:
                raise Refusal(409, f"Job {id} is {ticket.status}. Cancel it first, or wait for it to end.")
            remove_files()
            db.execute(sa.delete(_Upload).filter_by(id=id))
            db.delete(ticket)

    def sign_out(self, session: str, expiry: int) -> None:
        with self._transaction(exclusive=True) as db:
            needless = (_sign_outs.c.expiry < time.time()) | (_sign_outs.c.session == session)
            db.execute(_sign_outs.delete().where(needless))
            db.execute(_sign_outs.insert().values(session=session, expiry=expiry))

    def has_signed_out(self, session: str) -> bool:
        with self._transaction() as db:
            return db.execute(sa.select(_sign_outs).filter_by(session=session)).first() is not None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _changing(self, id: str) -> Iterator[tuple[Session, Ticket]]:
        """A job's row, locked. What the block sets in it is stored."""
        with self._transaction(exclusive=True) as db:
            ticket = _find(db, id, lock=True)
            yield db, ticket
            if db.is_modified(ticket):
                ticket.updated = time.time()

    @contextmanager
    def _transaction(self, *, exclusive: bool = False) -> Iterator[Session]:
        try:
            with Session(self._engine, expire_on_commit=False) as db, db.begin():
                if exclusive:
                    # Writing this one row is a lock that both databases understand.
                    db.execute(_service.update().values(format=_service.c.format))
                yield db
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise Outage(f"Cannot use the database {self.name}: {cause}") from error


def _find(db: Session, id: str, *, lock: bool = False) -> Ticket:
    query = sa.select(Ticket).filter_by(id=id)
    ticket = db.scalar(query.with_for_update() if lock else query) if id.isprintable() else None
    if ticket is None:
        raise Refusal(404, f"No job {id[:100]!r}. GET /v1/jobs lists them.")
    return ticket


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
