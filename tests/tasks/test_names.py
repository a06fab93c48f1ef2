"""A stored name always finds the same task, and never another."""

import functools
import importlib
import subprocess
import sys

import pytest

from bgtasks import background
from bgtasks.tasks.definition import registry

APP = """
from bgtasks import background

@background(aliases=["former"])
def send(): ...

print(send.name)
"""


def add(a, b):
    return a + b


@pytest.mark.parametrize(
    ("folder", "command", "name"),
    [
        (".", ["shop/app.py"], "shop.app.send"),
        (".", ["-m", "shop.app"], "shop.app.send"),
        (".", ["-c", "import shop.app"], "shop.app.send"),
        ("shop", ["app.py"], "app.send"),
        ("shop", ["-c", "import app"], "app.send"),
        # `python app.py` that ends in `uvicorn.run("app:app")` runs the module twice.
        (
            "shop",
            ["-c", "import runpy, app; runpy.run_path('app.py', None, '__main__')"],
            "app.send",
        ),
    ],
)
def test_a_script_and_an_import_agree_on_the_name(tmp_path, folder, command, name):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/app.py").write_text(APP)
    printed = subprocess.check_output([sys.executable, *command], cwd=tmp_path / folder, text=True)
    assert set(printed.split()) == {name}


def test_a_reload_replaces_the_task_and_its_aliases(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reloaded.py").write_text(APP)
    module = importlib.import_module("reloaded")
    try:
        (tmp_path / "reloaded.py").write_text("\n\n" + APP.replace("former", "older"))
        importlib.reload(module)
    finally:
        del sys.modules["reloaded"]
    assert registry.by_name["reloaded.send"] is registry.by_name["older"] is module.send.definition
    assert "former" not in registry.by_name


async def test_a_factory_may_run_again_and_the_latest_definition_wins(supervisor):
    def create(version):
        @background
        async def which():
            return version

        return which

    create(1)
    assert await create(2)().result(10) == 2


def test_the_same_function_may_be_wrapped_twice_in_the_same_way():
    first = background(add)
    assert background(add).name == first.name


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (add, lambda: None, {"name": "taken"}),
        (add, lambda: None, {"name": "other", "aliases": ["taken"]}),
        (add, add, {"name": "taken", "attempts": 1}),
        (functools.partial(add, 1), functools.partial(add, 2), {"name": "taken"}),
    ],
)
def test_two_different_definitions_cannot_share_a_name(first, second, options):
    task = background(first, name="taken")
    with pytest.raises(ValueError, match="Two different tasks are called 'taken'"):
        background(second, **options)
    assert registry.by_name["taken"] is task.definition


def generator():
    yield


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lambda: None, "name="),
        (lambda: functools.partial(add, 1), "name="),
        (lambda: "mail", "options are keywords"),
        (lambda: generator, "is a generator"),
        (lambda: background(add), "a task already"),
    ],
)
def test_what_cannot_be_a_task_is_explained(make, message):
    candidate = make()
    with pytest.raises(TypeError, match=message):
        background(candidate)
