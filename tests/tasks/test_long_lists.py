"""Long lists are checked column by column, with the verdict that each item would get alone."""

from copy import deepcopy
from dataclasses import make_dataclass
from typing import Any

import pytest
from pydantic import create_model

from bgtasks import PayloadTooLarge
from tests.tasks.echo import UNTYPED, Echo, exactly
from tests.tasks.test_values import (
    INTACT,
    REFUSED,
    Admin,
    Cat,
    Hidden,
    Login,
    Plan,
    Row,
    User,
    nested,
    with_private,
)

LENGTH = 20
SHAPES = ["bare", "list", "dict", "model", "dataclass"]


def long_list(shape, annotation, values):
    """An annotation, and a list of the values with each in a holder of this shape."""
    annotation = Any if annotation is UNTYPED else annotation
    model = create_model("Holder", it=(annotation, ...))
    record = make_dataclass("Record", [("it", annotation)])
    holder, hold = {
        "bare": (annotation, lambda value: value),
        "list": (list[annotation], lambda value: [value]),
        "dict": (dict[str, annotation], lambda value: {"it": value}),
        "model": (model, lambda value: model.model_construct(it=value)),
        "dataclass": (record, record),
    }[shape]
    return list[holder], list(map(hold, values))


@pytest.mark.parametrize("case", sorted(INTACT.keys() - {"deepest", "iterable"}))
async def test_many_arrive_intact(supervisor, case):
    kind, value = INTACT[case]
    for shape in SHAPES:
        annotation, values = long_list(shape, kind, [deepcopy(value) for _ in range(LENGTH)])
        assert exactly(await Echo(annotation, name=shape)(values)) == exactly(values), shape


@pytest.mark.parametrize("case", sorted(REFUSED.keys() - {"far too deep"}))
async def test_many_are_refused(supervisor, case):
    kind, value = REFUSED[case]
    for shape in SHAPES:
        annotation, values = long_list(shape, kind, [deepcopy(value) for _ in range(LENGTH)])
        with pytest.raises(TypeError, match="argument 'value'"):
            Echo(annotation, name=shape).task(values)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("kind", "good", "bad", "cause"),
    [
        (User, User(name="a"), Admin(name="a"), "another type"),
        (Hidden, Hidden(), Hidden(excluded=1), "another type"),
        (Hidden, Hidden(), with_private(), "another type"),
        (Any, "pro", Plan.PRO, "another type"),
        (Any, {"1": 1}, {1: 1}, "another type"),
        (Any, [], nested(100), "nested more than"),
        (Any, [], [iter([1])], "only once"),
        (Any, [], [Row(id=1)], "row's id"),
    ],
)
async def test_the_last_of_many_is_refused(supervisor, shape, kind, good, bad, cause):
    annotation, values = long_list(shape, kind, [*(deepcopy(good) for _ in range(LENGTH)), bad])
    with pytest.raises(TypeError, match=cause):
        Echo(annotation).task(values)


async def test_each_of_many_models_keeps_its_own_unset_fields(supervisor):
    users = [User(name="a", age=None) if n % 3 else User(name="a") for n in range(LENGTH)]
    annotation, values = long_list("model", User, users)
    assert exactly(await Echo(annotation)(values)) == exactly(values)


async def test_a_secret_in_the_last_of_many_is_masked(supervisor):
    logins = [*[None] * LENGTH, Login(user="a", password="hunter2")]
    annotation, values = long_list("model", Login | None, logins)
    assert "hunter2" not in repr(await Echo(annotation).task(values).info())


async def test_many_lists_that_share_their_parts_are_not_spelt_out(supervisor):
    level = [0]
    for _ in range(40):
        level = [level.copy() for _ in range(LENGTH)]
    with pytest.raises(PayloadTooLarge):
        Echo().task(level)


@pytest.mark.parametrize(
    ("kind", "make"),
    [(User, lambda: User(name="a", age=1)), (Cat, lambda: Cat("a")), (Any, lambda: {"a": [1, ""]})],
)
async def test_no_python_call_is_made_for_each_item(supervisor, calls_made, kind, make):
    echo = Echo(list[kind])
    echo.task([])
    values = [make() for _ in range(4000)]
    assert calls_made(lambda: echo.task(values)) < len(values) / 2
