"""Signatures, results, and the other ways to call a task."""

import functools
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from uuid import UUID

import pytest
from fastapi import Depends, Query
from pydantic import BaseModel

from bgtasks import Job, JobFailed, State, Supervisor, background, inject
from tests.tasks import postponed
from tests.tasks.echo import Echo

ID = UUID(int=7)


class Session:
    pass


class Report(BaseModel):
    id: UUID


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(Session(), *args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((1, ID), {"c": 3}),
        ((1,), {"b": ID, "c": 3, "d": 5}),
        ((1, ID, ID, ID), {"c": 3, "extra": ID}),
        ((1, ID), {"c": 3, "a": ID, "rest": ID, "more": ID, "self": ID, "*": ID}),
    ],
)
async def test_every_kind_of_parameter(supervisor, args, kwargs):
    def shape(a: int, /, b: UUID, *rest: UUID, c: int, d=4, **more: UUID) -> str:
        return repr((a, b, rest, c, d, more))

    assert await background(shape)(*args, **kwargs).result(10) == shape(*args, **kwargs)


async def test_parameters_may_share_names_with_options(supervisor):
    @background
    async def clash(task, queue, function, _private, model_config):
        return [task, queue, function, _private, model_config]

    given = {"task": 1, "queue": 2, "function": 3, "_private": 4, "model_config": 5}
    assert await clash(**given).result(10) == await clash.now(**given) == [1, 2, 3, 4, 5]


async def test_a_default_need_not_be_storable_and_none_makes_it_optional(supervisor):
    @background
    async def search(a: str = None, b: int = Query(None), session=Session()):  # noqa: B008, RUF013
        return [a, b, type(session).__name__]

    assert await search(None, None).result(10) == [None, None, "Session"]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing the argument 'email'"),
        (("a", 1, 2), {}, "too many positional"),
        (("a",), {"email": "b"}, "multiple values"),
        ((), {"emial": "a"}, "Did you mean 'email'"),
        (("a",), {"db": 1}, r"inject\(\) fills"),
    ],
)
async def test_a_wrong_call_raises_at_once(supervisor, args, kwargs, message):
    @background
    async def send(email: str, copies: int = 1, *, db=inject(Session)): ...

    with pytest.raises(TypeError, match=message):
        send(*args, **kwargs)


@pytest.mark.parametrize("args", [(ID,), (ID, 2)])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_decorator_may_supply_the_first_argument(supervisor, args, is_async):
    def load(session: Session, id: UUID, copies: int = 1) -> list[UUID]:
        return [id] * copies

    async def load_async(session: Session, id: UUID, copies: int = 1) -> list[UUID]:
        return [id] * copies

    job = background(with_session(load_async if is_async else load))(*args)
    assert await job.result(10) == [ID] * len(args)
    assert (await job.info()).arguments["id"] == str(ID)


async def test_a_decorator_may_supply_an_unannotated_argument(supervisor):
    @background
    @with_session
    def load(session, id: UUID) -> UUID:
        return id

    assert await load(ID).result(10) == await load(id=ID).result(10) == ID
    with pytest.raises(TypeError, match="'id'"):
        load(id="not a UUID")


async def test_a_session_passed_through_a_decorator_is_refused_with_the_fix(supervisor):
    @background
    @passing_through
    def load(session: Session, id: UUID): ...

    with pytest.raises(TypeError, match=r"'session'.*inject"):
        load(Session(), ID)


async def test_postponed_annotations_are_resolved_one_by_one(supervisor):
    task = background(postponed.price)
    assert await task(postponed.Order(ID), "plain").result(10) == postponed.Order(ID)
    with pytest.raises(TypeError, match=r"'amount'.*'Decimal'.*TYPE_CHECKING"):
        task(postponed.Order(ID), ID)


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(postponed.price, amount=Session()),
        functools.partial(postponed.Pricer().price),
        postponed.Pricer().price,
        postponed.Pricer(),
    ],
)
async def test_other_callables_keep_their_types(supervisor, function):
    task = background(function, name="price")
    assert task.__name__ == "price"
    assert await task(postponed.Order(ID)).result(10) == postponed.Order(ID)


async def test_an_annotation_that_is_no_type_is_ignored(supervisor):
    @background
    def loose(a: "the user's id", b: 5, *rest: Session):  # noqa: F722
        return [a, b, *rest]

    assert await loose(1, 2).result(10) == [1, 2]


def before(a: int, b: int, /): ...
def renamed(a: int, c: int, /): ...
def retyped(a: int, b: UUID, /): ...
def reordered(b: int, a: int, /): ...
def extended(a: int, b: int, c: int, /): ...


@pytest.mark.parametrize("after", [renamed, retyped, reordered, extended])
async def test_stored_arguments_that_no_longer_fit_make_a_dead_job(tmp_path, monkeypatch, after):
    url = f"sqlite:///{tmp_path}/jobs.db"
    async with Supervisor(url, run_jobs=False):
        job = await background(before, name="deployed")(1, 2)
    monkeypatch.setattr("bgtasks.tasks.definition.registry.by_name", {})
    background(after, name="deployed")
    async with Supervisor(url) as supervisor:
        with pytest.raises(JobFailed, match="no longer fit"):
            await supervisor.job(job.id).result(10)


async def test_a_result_has_the_annotated_type_through_any_handle(supervisor):
    @background
    async def build() -> Report:
        return Report(id=ID)

    job = build()
    assert await job.result(10) == await supervisor.job(job.id).result() == Report(id=ID)
    assert (await job.info()).result == {"id": str(ID)}


@pytest.mark.parametrize("make", [Session, lambda: (1, 2), lambda: "x" * 2**24, lambda: 10**5000])
async def test_an_unstorable_result_fails_only_result(supervisor, make):
    job = background(make, name="make")()
    with pytest.raises(TypeError, match="succeeded, but has no result"):
        await job.result(10)
    assert (await job.info()).state is State.SUCCEEDED


async def test_now_needs_no_supervisor_and_checks_nothing():
    @background
    def same(value):
        return value

    assert same.now(session := Session()) is session
    with pytest.raises(RuntimeError, match="no supervisor"):
        same(1)


async def test_wrapping_a_function_leaves_it_as_it_is(supervisor):
    async def flow(n: int) -> int:
        """Doubles."""
        return 2 * n

    queue_flow = background(flow)
    assert vars(flow) == {}
    assert (queue_flow.__name__, queue_flow.__doc__) == ("flow", "Doubles.")
    assert isinstance(job := queue_flow(2), Job)
    assert await job.result(10) == await flow(2) == 4


async def test_using_chains_and_leaves_the_task_as_it_is(supervisor):
    task = Echo(priority=1, delay="1h").task
    later = datetime(2100, 1, 1, tzinfo=UTC)
    changed = await task.using(queue="mail", priority=2).using(priority=3, at=later)(1).info()
    plain = await task(1).info()
    assert (changed.queue, changed.priority, changed.scheduled_at) == ("mail", 3, later)
    assert (plain.queue, plain.priority, plain.state) == ("default", 1, State.SCHEDULED)
    await task.using(at=later).using(delay=0)(1).result(10)


def test_using_does_no_work_for_the_options_that_it_leaves(calls_made):
    task = Echo().task
    assert calls_made(lambda: task.using(tag="a")) < 45


async def test_calls_that_mean_the_same_share_a_unique_key(supervisor):
    @background(unique=True, delay="1h")
    async def sync(filters: dict[str, set[str]], weight: float = 2, full: bool = False): ...

    await sync({"a": {"x", "y"}, "b": set()}, 1)
    await sync(full=False, weight=1.0, filters={"b": set(), "a": {"y", "x"}})
    await sync({"a": {"x"}, "b": set()}, 1)
    await sync.using(unique="\ud800")({})
    assert len(await supervisor.jobs()) == 3


class Providers:
    """Each kind of provider, noting when it is closed. All of them swallow errors."""

    def __init__(self):
        self.events = []

    def generator(self):
        try:
            yield "db"
        except ValueError:
            self.events.append("rolled back")
        self.events.append("closed")

    async def async_generator(self):
        with contextmanager(self.generator)() as db:
            yield db

    def manager(self):
        return contextmanager(self.generator)()

    def async_manager(self):
        return asynccontextmanager(self.async_generator)()

    def returns_generator(self):
        return self.generator()


def passing_through(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(
    ("kind", "provider"),
    [
        (kind, provider)
        for kind in ("def", "async def", "wrapped")
        for provider in ("generator", "async_generator", "manager", "returns_generator")
    ]
    + [("async def", "async_manager")],
)
async def test_an_injection_is_open_while_the_job_runs_and_hides_no_failure(
    supervisor, kind, provider, fails
):
    providers = Providers()
    injected = inject(getattr(providers, provider))

    def work(*, db=injected):
        providers.events.append(db)
        if fails:
            raise ValueError("broken")

    async def work_async(*, db=injected):
        work(db=db)

    function = {"def": work, "async def": work_async, "wrapped": passing_through(work_async)}[kind]
    job = background(function, attempts=1)()
    await supervisor.wait_idle()
    assert (await job.info()).error == ("ValueError: broken" if fails else None)
    assert providers.events == ["db", *["rolled back"] * fails, "closed"]


async def test_now_fills_injections_unless_they_are_passed():
    async def fetch():
        return "real"

    @background
    async def work(*, db=inject(fetch)):
        return db

    assert [await work.now(), await work.now(db="fake")] == ["real", "fake"]


def test_mistakes_with_inject_are_explained():
    providers = Providers()
    for called in providers.generator(), providers.manager(), providers.async_manager():
        with pytest.raises(TypeError, match=r"not get_db\(\)"):
            inject(called)
    with pytest.raises(TypeError, match="needs 'request'"):
        inject(lambda request: None)
    with pytest.raises(TypeError, match=r"put `\*,` before db"):
        background(lambda db=inject(Session): None, name="positional")


@pytest.mark.parametrize("marker", [Depends(Session), Query("z")])
async def test_a_default_that_only_a_route_resolves_must_be_passed(supervisor, marker):
    @background
    async def work(value=marker):
        return value

    with pytest.raises(TypeError, match=r"missing the argument 'value'.*Only a route.*inject"):
        work()
    assert await work("given").result(10) == "given"
