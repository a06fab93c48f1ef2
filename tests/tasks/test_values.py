"""A job gets the values that were passed, or the call raises a TypeError that names them."""

import io
import logging
import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from fastapi import UploadFile
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, Session, mapped_column
from typing_extensions import TypedDict

from bgtasks import PayloadTooLarge, Supervisor, background
from tests.tasks.echo import UNTYPED, Echo, exactly

ID = UUID(int=7)
HELSINKI = ZoneInfo("Europe/Helsinki")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


class User(BaseModel):
    name: str
    age: int | None = None


class Admin(User):
    level: int = 1


class Aliased(BaseModel):
    user_id: int = Field(alias="userId")
    city: str = Field(validation_alias="town", serialization_alias="place")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    at: datetime
    blob: bytes

    @computed_field
    def size(self) -> int:
        return len(self.blob)


class Doubling(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def double(cls, n):
        return 2 * n


class Hidden(BaseModel):
    shown: int = 0
    excluded: int = Field(0, exclude=True)
    _private: int = PrivateAttr(0)


class Login(BaseModel):
    user: str
    password: SecretStr


class RevealingLogin(Login):
    @field_serializer("password", when_used="json")
    def reveal(self, password):
        return password.get_secret_value()


class SignupRequest(BaseModel):
    email: str


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


class Point(NamedTuple):
    x: int
    y: int


class Movie(TypedDict):
    title: str
    seen: date


class Colour(Enum):
    RED = 1


class Plan(StrEnum):
    PRO = "pro"


class Level(IntEnum):
    HIGH = 3


class Seasonal(tzinfo):
    """A zone with rules of its own, as pytz and dateutil make them."""

    def utcoffset(self, moment):
        return moment and timedelta(hours=2 if 4 <= moment.month <= 10 else 1)


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "row"
    id: Mapped[int] = mapped_column(primary_key=True)


class DataclassRow(MappedAsDataclass, Base):
    __tablename__ = "dataclass_row"
    id: Mapped[int] = mapped_column(primary_key=True)


def with_private():
    hidden = Hidden()
    hidden._private = 1
    return hidden


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


INTACT = {
    "plain JSON": (UNTYPED, {"a": [1, 2.0, "x", None, True], "b": {}}),
    "odd text": (str, "\0 \u2028 😀 '\"\\"),
    "big int": (int, -(10**400)),
    "negative zero": (float, -0.0),
    "nan": (float, math.nan),
    "untyped infinities": (UNTYPED, [math.inf, -math.inf, math.nan]),
    "binary": (bytes, b"\xff\x00"),
    "untyped bytes": (UNTYPED, {"data": b"text"}),
    "uuid": (UUID, ID),
    "decimal": (Decimal, Decimal("1.10")),
    "tuple": (tuple[int, str], (1, "a")),
    "int keys": (dict[int, UUID], {1: ID}),
    "set": (frozenset[date], frozenset({date.min, date.max})),
    "deque": (deque[int], deque([1])),
    "ordered": (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    "named tuple": (Point, Point(1, 2)),
    "typed dict": (Movie, {"seen": date.max, "title": "x"}),
    "enum": (Colour, Colour.RED),
    "literal": (Literal["a", 1], 1),
    "path": (Path, Path("/a b")),
    "times": (tuple[time, timedelta], (time(1, 2, 3, 4), timedelta(-1, 1, 1))),
    "iterable": (Iterable[UUID], [ID]),
    "datetime in a union": (str | datetime, NOON),
    "uuid in a union": (str | UUID, ID),
    "text like a datetime": (datetime | str, NOON.isoformat()),
    "naive": (datetime, NOON.replace(tzinfo=None)),
    "offset": (datetime, NOON.astimezone(timezone(timedelta(hours=5, minutes=45)))),
    "zone": (datetime, NOON.astimezone(HELSINKI)),
    "zone in a set": (set[datetime], {NOON.astimezone(HELSINKI)}),
    "repeated hour": (datetime, datetime(2026, 10, 25, 3, 30, fold=1, tzinfo=HELSINKI)),
    "skipped hour": (datetime, datetime(2026, 3, 29, 3, 30, tzinfo=HELSINKI)),
    "unset fields": (dict[str, list[User]], {"u": [User(name="a"), User(name="b", age=None)]}),
    "aliases": (Aliased, Aliased(userId=1, town="x")),
    "extras": (Open, Open(anything=[1])),
    "strict": (Strict, Strict(at=NOON.astimezone(HELSINKI), blob=b"\xff")),
    "first of twins": (Cat | Dog, Cat("x")),
    "secret": (SecretStr, SecretStr("s")),
    "secret bytes": (SecretBytes, SecretBytes(b"\xff")),
    "text like a tag": (UNTYPED, {"$secret": "x"}),
    "deepest": (UNTYPED, nested(100)),
}
REFUSED = {
    "wrong type": (int, "1"),
    "none": (int, None),
    "float for int": (int, 1.0),
    "int that no float equals": (float, 2**53 + 1),
    "more digits than can be read": (int, 10**5000),
    "lone surrogate": (str, "\ud800"),
    "constraint": (Annotated[int, Field(gt=0)], 0),
    "untyped uuid": (UNTYPED, ID),
    "untyped tuple": (UNTYPED, {"a": (1, 2)}),
    "untyped int keys": (UNTYPED, {1: 2}),
    "untyped set": (Any, {1}),
    "untyped enum": (UNTYPED, [Plan.PRO]),
    "untyped model": (UNTYPED, User(name="a")),
    "untyped secret": (UNTYPED, SecretStr("s")),
    "tuple for sequence": (Sequence[int], (1,)),
    "dict for model": (User, {"name": "a"}),
    "subclass": (User, Admin(name="a")),
    "nested subclass": (list[User], [Admin(name="a")]),
    "second of twins": (Cat | Dog, Dog("x")),
    "datetime for date": (date, datetime(2026, 1, 1)),
    "zone with other rules": (datetime, NOON.replace(tzinfo=Seasonal())),
    "validator that changes it": (Doubling, Doubling(n=1)),
    "excluded field": (Hidden, Hidden(excluded=1)),
    "private attribute": (Hidden, with_private()),
    "tag beside text like one": (UNTYPED, [b"x", {"$bytes": "eA=="}]),
    "class": (UNTYPED, Cat),
    "too deep": (UNTYPED, nested(101)),
    "far too deep": (UNTYPED, nested(20_000)),
}


@pytest.mark.parametrize("case", INTACT)
async def test_arrives_intact(supervisor, case):
    annotation, value = INTACT[case]
    assert exactly(await Echo(annotation)(value)) == exactly(value)


@pytest.mark.parametrize("case", REFUSED)
async def test_is_refused_by_name_and_stores_nothing(supervisor, case):
    annotation, value = REFUSED[case]
    with pytest.raises(TypeError, match=r"argument 'value' of .*echo"):
        Echo(annotation).task(value)
    assert await supervisor.jobs() == []


@pytest.mark.parametrize(
    ("annotation", "value", "widened"),
    [
        (float, 1, 1.0),
        (list[float], [1, 2.5], [1.0, 2.5]),
        (set[float], {1}, {1.0}),
        (str, Plan.PRO, "pro"),
        (str | None, Plan.PRO, "pro"),
        (int, Level.HIGH, 3),
        (int, True, 1),
    ],
)
async def test_is_widened_to_the_annotated_type(supervisor, annotation, value, widened):
    assert exactly(await Echo(annotation)(value)) == exactly(widened)


KEYS = [
    (int, st.integers()),
    (str, st.text() | st.sampled_from(["$secret", "$bytes", "1", NOON.isoformat()])),
    (bool, st.booleans()),
    (bytes, st.binary()),
    (UUID, st.uuids()),
    (date, st.dates()),
    (Colour, st.sampled_from(Colour)),
    (datetime, st.datetimes(timezones=st.sampled_from([None, UTC, HELSINKI]))),
]
LEAVES = [
    *KEYS,
    (None, st.none()),
    (Decimal, st.decimals(allow_nan=False)),
    (timedelta, st.timedeltas()),
    (SecretStr, st.text().map(SecretStr)),
    (User, st.builds(User, name=st.text()) | st.builds(Admin, name=st.text(), age=st.integers())),
    (Cat, st.builds(Cat, st.text())),
    (Dog, st.builds(Dog, st.text())),
]


def compound(shapes):
    """Shapes made of shapes. Each is an annotation, and a strategy for its values."""
    keys = st.sampled_from(KEYS)
    return st.one_of(
        shapes.map(lambda a: (list[a[0]], st.lists(a[1], max_size=3))),
        shapes.map(lambda a: (Any, a[1] | st.floats())),
        keys.map(lambda a: (set[a[0]], st.sets(a[1], max_size=3))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), shapes, shapes),
        st.builds(lambda a, b: ((a[0] or int) | b[0], a[1] | b[1]), shapes, shapes),
        st.builds(
            lambda a, b: (dict[a[0], b[0]], st.dictionaries(a[1], b[1], max_size=3)), keys, shapes
        ),
    )


def test_any_value_arrives_intact_or_is_refused():
    outcomes = []

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.recursive(st.sampled_from(LEAVES), compound, max_leaves=4), st.data())
    def check(shape, data):
        echo, value = Echo(shape[0]), data.draw(shape[1])
        try:
            job = echo.task(value)
        except TypeError as error:
            assert "'value'" in str(error)
            outcomes.append("refused")
        else:
            supervisor.engine.block_on(job.result(10))
            assert exactly(echo.received[0]) == exactly(value)
            outcomes.append("arrived")

    with Supervisor("memory://") as supervisor:
        check()
    assert outcomes.count("arrived") > outcomes.count("refused") > 0


async def test_every_attempt_gets_the_snapshot_taken_at_the_call(supervisor):
    seen = []

    @background(backoff=0)
    async def consume(items: list[int]):
        seen.append(items.copy())
        items.clear()
        if len(seen) == 1:
            raise ValueError

    items = [1, 2]
    job = consume(items)
    items.append(3)
    await job.result(10)
    assert seen == [[1, 2], [1, 2]]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (SecretStr, SecretStr("hunter2")),
        (list[SecretBytes], [SecretBytes(b"hunter2")]),
        (Secret[str], Secret[str]("hunter2")),
        (Login, Login(user="a", password="hunter2")),
        (RevealingLogin, RevealingLogin(user="a", password="hunter2")),
    ],
)
async def test_a_secret_arrives_and_returns_intact_but_is_shown_masked(
    supervisor, caplog, annotation, value
):
    caplog.set_level(logging.DEBUG, "bgtasks")

    @background
    async def use(value: annotation) -> annotation:
        return value

    job = use(value)
    assert await job.result(10) == value
    info = await job.info()
    assert "**********" in str(info.arguments)
    assert "hunter2" not in repr(info) + caplog.text


async def test_a_refusal_does_not_quote_the_value(supervisor):
    with pytest.raises(TypeError) as refusal:
        Echo(int).task("hunter2")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("wrap", ["annotated", "untyped", "nested"])
@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (Session, "inject"),
        (lambda: Row(id=1), "row's id"),
        (lambda: DataclassRow(id=1), "row's id"),
        (lambda: Cat("x").__repr__, "call it in the job"),
        (lambda: UploadFile(io.BytesIO(b"x")), "pass its path"),
        (lambda: io.BytesIO(b"x"), "pass its path"),
    ],
)
async def test_a_live_object_is_refused_with_the_fix(supervisor, make, fix, wrap):
    value = make()
    echo = Echo(type(value) if wrap == "annotated" else UNTYPED)
    with pytest.raises(TypeError, match=f"'value'.*{fix}"):
        echo.task({"in": [value]} if wrap == "nested" else value)


async def test_a_model_is_not_mistaken_for_a_live_object_by_its_name(supervisor):
    with pytest.raises(TypeError, match="annotate the parameter"):
        Echo().task(SignupRequest(email="a"))


async def test_a_refused_iterator_is_not_used_up(supervisor):
    numbers = iter([1, 2])
    with pytest.raises(TypeError, match=r"only once.*Pass a list"):
        Echo().task({"numbers": numbers})
    assert list(numbers) == [1, 2]


async def test_a_value_that_contains_itself_is_refused(supervisor):
    loop = {}
    loop["a"] = loop["b"] = loop
    with pytest.raises(TypeError, match="contains itself"):
        Echo().task(loop)


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 2**23,
        lambda: "é" * 2**22,
        lambda: ["x" * 2**20] * 2**20,
        lambda: doubled(80),
        lambda: range(10**12),
    ],
)
async def test_an_oversized_value_is_refused_without_being_spelt_out(supervisor, make):
    with pytest.raises(PayloadTooLarge, match=r"max_payload.*pass its path or id"):
        Echo().task(make())


async def test_work_grows_linearly_with_the_value(supervisor, calls_made):
    echo = Echo(list[dict[str, User]])
    echo.task([])

    def work(size):
        value = [{"user": User(name="a")} for _ in range(size)]
        return calls_made(lambda: echo.task(value))

    assert work(2000) < 11 * work(200)
