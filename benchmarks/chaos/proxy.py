"""A loopback TCP proxy that breaks on request."""

import contextlib
import socket
import threading
import time


class Link:
    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.silent = False
        self.request = b""

    def cut(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """While `down`, it hangs up on new connections. `delay` holds back every reply."""

    def __init__(self, server_port: int) -> None:
        self.links: set[Link] = set()
        self.down = False
        self.delay = 0.0
        self.lost_replies = 0
        self.server_port = server_port
        self._traps = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        for link in list(self.links):
            link.cut()

    @contextlib.contextmanager
    def outage(self):
        self.down = True
        self.cut()
        try:
            yield
        finally:
            self.down = False

    def silence(self) -> None:
        """The connections that are open stay open and pass nothing, as when a firewall forgets them."""
        for link in list(self.links):
            link.silent = True

    def lose_reply(self, *, request=b"", reply=b"", meanwhile=lambda: None) -> None:
        """Once, when a request and its reply hold these bytes, call `meanwhile` and hang up unanswered."""
        self._traps.append((request, reply, meanwhile))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self.cut()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._socket.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            if server.connect_ex(("127.0.0.1", self.server_port)):
                return
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.links.add(link := Link(client, server))
            if self.down:
                link.cut()
            replies = threading.Thread(target=self._pass_replies, args=(link,), daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                while data := client.recv(2**16):
                    link.request = data
                    if not link.silent:
                        server.sendall(data)
            link.cut()
            replies.join()
            self.links.discard(link)

    def _pass_replies(self, link: Link) -> None:
        with contextlib.suppress(OSError):
            while (data := link.server.recv(2**16)) and not self._trapped(link.request, data):
                if self.delay:
                    time.sleep(self.delay)
                if not link.silent:
                    link.client.sendall(data)
        if not link.silent:
            link.cut()

    def _trapped(self, request: bytes, reply: bytes) -> bool:
        for trap in self._traps:
            if trap[0] in request and trap[1] in reply and not reply.startswith(b"-"):
                self._traps.remove(trap)
                self.lost_replies += 1
                trap[2]()
                return True
        return False
