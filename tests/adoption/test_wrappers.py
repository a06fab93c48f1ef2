"""A wrapper that would fail every attempt is refused where it is added."""

from contextlib import nullcontext

import pytest

from bgtasks import Supervisor


def generator(job):
    yield


async def async_generator(job):
    yield


async def coroutine(job): ...


@pytest.mark.parametrize("wrapper", [generator, async_generator, coroutine, nullcontext()])
def test_a_wrapper_must_return_a_context_manager(wrapper):
    with pytest.raises(TypeError, match="@contextmanager"):
        Supervisor("memory://").wrap_attempts(wrapper)
