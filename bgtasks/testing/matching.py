"""Which jobs a test means, and how to show them when it is wrong."""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from bgtasks.stores.rows import JobRow
from bgtasks.tasks.definition import Definition, definition_of, registry
from bgtasks.tasks.parameters import shown_arguments

TaskOrName = Callable[..., object] | str

_MOST_SHOWN = 20


class Expected:
    """The jobs of a task that have these arguments, whatever their other arguments are."""

    def __init__(
        self, task: TaskOrName | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._task = None if task is None else _definition(task)
        self._arguments: dict[str, Any] = {}
        if self._task:
            try:
                bound = self._task.parameters.signature.bind_partial(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"Wrong arguments for {self._task.name}: {error}.") from None
            self._arguments = bound.arguments
        elif args or kwargs:
            raise TypeError("Name the task that these arguments are for.")

    def __str__(self) -> str:
        if self._task is None:
            return "any task"
        return _call(self._task.name, self._arguments) if self._arguments else self._task.name

    def matches(self, row: JobRow) -> bool:
        if self._task is None:
            return True
        if row.task != self._task.name:
            return False
        parameters = self._task.parameters
        values = parameters.decode(row.payload) if self._arguments else {}
        return all(
            _fits(parameters.signature.parameters[name], values, expected)
            for name, expected in self._arguments.items()
        )


def listing(rows: Sequence[JobRow]) -> str:
    lines = [
        f"\n  {row.status.state:<9}  {_call(row.task, shown_arguments(row.payload))}"
        for row in rows[:_MOST_SHOWN]
    ]
    if len(rows) > _MOST_SHOWN:
        lines.append(f"\n  and {len(rows) - _MOST_SHOWN} more")
    return "".join(lines)


def _definition(task: TaskOrName) -> Definition:
    if isinstance(task, str):
        return registry.find(task)
    if definition := definition_of(task):
        return definition
    raise TypeError(f"{task!r} is not a task. Pass a function with @background, or its name.")


def _fits(parameter: Parameter, values: Mapping[str, Any], expected: Any) -> bool:
    if parameter.kind is Parameter.VAR_KEYWORD:
        given = values.get(parameter.name, {})
        expected, actual = dict(expected), {name: given[name] for name in expected if name in given}
    else:
        actual = values.get(parameter.name, parameter.default)
    return bool(expected == actual)


def _call(task: str, arguments: Mapping[str, Any]) -> str:
    return f"{task}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"
