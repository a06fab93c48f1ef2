"""Tasks that a child process imports."""

import os
import socket
import subprocess
import sys
import threading
from uuid import UUID

from bgtasks import Abort, Retry, background
from tests.tasks.postponed import Order, price

in_process = background(executor="process", attempts=1)


class Unpicklable(Exception):
    def __init__(self, *, reason):
        super().__init__(reason)
        self.lock = threading.Lock()


class Unrebuildable(Abort):
    def __init__(self, *, reason):
        super().__init__(reason)


@in_process
def identify(id: UUID) -> tuple[UUID, int]:
    print("from print")
    os.write(1, b"from C code\n")
    os.write(2, b"." * 200_000)  # More than a pipe holds.
    return id, os.getpid()


@in_process
def fail(how: str) -> Order:
    if how == "die":
        os._exit(1)
    raise {
        "error": ValueError("broken"),
        "exit": SystemExit(3),
        "abort": Abort("broken"),
        "retry": Retry(after=3600),
        "unpicklable": Unpicklable(reason="broken"),
        "unrebuildable": Unrebuildable(reason="broken"),
    }[how]


@in_process
def hang(port: int) -> None:
    """Holds a connection to the test, which closes only when this process dies."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.recv(1)


@in_process
def delegate(port: int) -> None:
    program = f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
    subprocess.run([sys.executable, "-c", program], check=True)


queue_price = background(price, executor="process", name="price_in_child")
