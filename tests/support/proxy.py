"""A loopback TCP proxy that fails in the ways that networks do."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.servers import HOST


class Proxy:
    """Stands, inside a `with` block, before the loopback server that `url` names.

    Its own `url` is the same but for the port. It runs in threads, so it needs no event loop.
    """

    def __init__(self, url):
        target = urlsplit(url)
        if target.hostname != HOST:
            raise ValueError(f"The proxy only stands before servers on {HOST}.")
        self._target = (HOST, target.port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = url.replace(f"{HOST}:{target.port}", f"{HOST}:{self.port}")
        self.swallowed = threading.Event()
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._sockets = set()
        self._links = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._closing = False
        self.heal()

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._closing = True
        self.cut()
        socket.create_connection((HOST, self.port)).close()  # Wakes the acceptor.
        for thread in [self._acceptor, *self._links]:
            thread.join()
        self._listener.close()

    def cut(self):
        """Break every connection, and hang up on new ones."""
        with self._lock:
            self._cut = True
            _hang_up(*self._sockets)
        self._flowing.set()

    def black_hole(self):
        """Pass nothing on and break nothing. As with TCP, what was sent arrives after `heal`."""
        self._flowing.clear()

    def delay(self, seconds):
        """Hold back everything for this long, in each direction."""
        self._delay = seconds

    def swallow_next_reply(self, containing=b""):
        """Deliver the next request that has these bytes, and hang up in place of its reply.

        `swallowed` is set when that has happened.
        """
        self.swallowed.clear()
        self._bait = containing

    def heal(self):
        self._cut, self._delay, self._bait = False, 0, None
        self._flowing.set()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            link = threading.Thread(target=self._link, args=(client,), daemon=True)
            self._links.append(link)
            link.start()

    def _link(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._cut:
                    return
                self._sockets |= {client, server}
            doomed = threading.Event()
            replies = threading.Thread(
                target=self._pass_replies, args=(server, client, doomed), daemon=True
            )
            replies.start()
            self._pass_requests(client, server, doomed)
            replies.join()
            with self._lock:
                self._sockets -= {client, server}

    def _pass_requests(self, client, server, doomed):
        with suppress(OSError):
            while data := self._receive(client):
                with self._lock:
                    if self._bait is not None and self._bait in data:
                        self._bait = None
                        doomed.set()
                server.sendall(data)
        _hang_up(client, server)

    def _pass_replies(self, server, client, doomed):
        with suppress(OSError):
            while data := self._receive(server):
                if doomed.is_set():
                    self.swallowed.set()
                    break
                client.sendall(data)
        _hang_up(client, server)

    def _receive(self, source):
        data = source.recv(65536)
        self._flowing.wait()
        if self._delay:
            time.sleep(self._delay)
        return data


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
