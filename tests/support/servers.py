"""Real servers on free loopback ports, each with a temporary folder of its own."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil

HOST = "127.0.0.1"
_PATIENCE = 60


class MissingProgram(Exception):
    """A server is not installed. The message says how to install it."""


def find_program(name, package):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*os.get_exec_path(), "/usr/sbin", *map(str, debian)]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise MissingProgram(f"{name} is not installed. On Debian or Ubuntu: apt install {package}")


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def make_certificate(folder):
    """A self-signed certificate for `HOST` alone, and its key."""
    certificate, key = folder / "server.crt", folder / "server.key"
    subprocess.run(
        [
            *(find_program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-addext", f"subjectAltName=IP:{HOST}", "-out", certificate, "-keyout", key),
        ],
        check=True,
        capture_output=True,
    )
    return certificate, key


def _unique_name():
    return f"t{uuid.uuid4().hex[:16]}"


def _unprivileged():
    """Arguments of `Popen` for a program that refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Server:
    """Runs inside a `with` block. Its port and its data last through stops and starts."""

    ready_line: str
    stop_signal = signal.SIGTERM

    def __init__(self, account):
        self.port = free_port()
        self.process = None
        self._account = account

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="bgtasks-server-"))
        try:
            if self._account:
                os.chown(self.folder, self._account["user"], self._account["group"])
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        """Return once the server accepts clients. A running one is left as it is."""
        if self.process:
            return
        log = self.folder / "server.log"
        with log.open("w") as output:
            self.process = self._spawn(self._command(), output)
        deadline = time.monotonic() + _PATIENCE
        while self.ready_line not in (said := log.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{said}")
            time.sleep(0.01)

    def stop(self):
        """Shut down cleanly."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_PATIENCE)
            self.kill()

    def kill(self):
        """Crash the server and its children, with no chance to save anything."""
        process, self.process = self.process, None
        if process is None or process.poll() is not None:
            return
        process.send_signal(signal.SIGSTOP)  # So that it starts no child after they are listed.
        children = psutil.Process(process.pid).children(recursive=True)
        for member in [*children, process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def restart(self):
        self.stop()
        self.start()

    def _spawn(self, command, output):
        return subprocess.Popen(
            command,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            **self._account,
        )

    def _prepare(self):
        """Fill the folder before the first start."""

    def _command(self):
        raise NotImplementedError


class RedisServer(Server):
    """`arguments` override the defaults, as in `RedisServer("--appendonly", "no")`."""

    ready_line = "Ready to accept connections"

    def __init__(self, *arguments, program="redis-server", password=None):
        super().__init__({})
        self.password = password
        self._program = find_program(program, program)
        self._arguments = arguments

    @property
    def url(self):
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"redis://{login}{HOST}:{self.port}/0"

    def fresh_url(self):
        return f"{self.url}?prefix={_unique_name()}"

    def _command(self):
        return [
            self._program,
            *("--bind", HOST, "--port", str(self.port), "--save", "", "--appendonly", "yes"),
            *(("--requirepass", self.password) if self.password else ()),
            *self._arguments,
        ]


class _SpeaksPostgres(Server):
    def __init__(self, password):
        super().__init__(_unprivileged())
        self.password = password

    @property
    def url(self):
        secret = f":{quote(self.password, safe='')}" if self.password else ""
        return f"postgresql://postgres{secret}@{HOST}:{self.port}/postgres"

    def fresh_url(self):
        return f"{self.url}?schema={_unique_name()}"


class PostgresServer(_SpeaksPostgres):
    """`arguments` go to `postgres`, as in `PostgresServer("-c", "fsync=off")`."""

    ready_line = "ready to accept connections"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def __init__(self, *arguments, password=None):
        super().__init__(password)
        self._program = Path(find_program("postgres", "postgresql")).resolve()
        self._arguments = arguments

    def _prepare(self):
        command = [self._program.with_name("initdb"), "--pgdata=data", "--username=postgres"]
        command += ["--encoding=UTF8", "--locale=C", "--no-sync"]
        if self.password:
            (self.folder / "password").write_text(self.password)
            command += ["--auth=scram-sha-256", "--pwfile=password"]
        initdb = self._spawn(command, subprocess.PIPE)
        said, _ = initdb.communicate()
        if initdb.returncode:
            raise RuntimeError(f"initdb failed:\n{said.decode()}")

    def _command(self):
        return [
            self._program,
            *("-D", "data", "-h", HOST, "-p", str(self.port), "-c", "unix_socket_directories="),
            *self._arguments,
        ]


class TlsPostgresServer(PostgresServer):
    """Turns away every client that does not use TLS. Its `certificate` is self-signed."""

    def __init__(self):
        super().__init__("-c", "ssl=on", "-c", "fsync=off")

    def _prepare(self):
        super()._prepare()
        data = self.folder / "data"
        self.certificate, key = make_certificate(data)
        shutil.chown(key, data.stat().st_uid)
        (data / "pg_hba.conf").write_text(f"hostssl all all {HOST}/32 trust\n")


class PgBouncer(_SpeaksPostgres):
    """A pooler in transaction mode, in front of a `PostgresServer`."""

    ready_line = "process up"

    def __init__(self, postgres):
        super().__init__(postgres.password)
        self._program = find_program("pgbouncer", "pgbouncer")
        self._postgres = postgres

    def _prepare(self):
        password = (self.password or "").replace('"', '""')
        (self.folder / "users.txt").write_text(f'"postgres" "{password}"\n')
        settings = [
            "[databases]",
            f"* = host={HOST} port={self._postgres.port}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "pool_mode = transaction",
            f"auth_type = {'scram-sha-256' if self.password else 'trust'}",
            "auth_file = users.txt",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(settings) + "\n")

    def _command(self):
        return [self._program, "pgbouncer.ini"]
