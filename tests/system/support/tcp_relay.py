"""A TCP relay on loopback that simulates a bad network between a daemon and its NATS server."""

import contextlib
import socket
import threading
import time


class Relay:
    """Copies bytes both ways. `upload_rate`, if given, limits the bytes per second sent to the server."""

    def __init__(self, test, server_port, upload_rate=None):
        self.server_port, self.upload_rate = server_port, upload_rate
        self.may_upload = threading.Event()  # clear it to hold back what goes to the server
        self.may_upload.set()
        self.connections = []  # the sockets accepted from the daemon, oldest first
        self.sockets = [socket.socket()]
        self.listener = self.sockets[0]
        # These options give the sender the small buffers of a real slow link, instead of loopback's.
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        self.listener.bind(("127.0.0.1", 0))
        self.listener.listen()
        self.port = self.listener.getsockname()[1]
        self.url = f"nats://127.0.0.1:{self.port}"
        test.addCleanup(self.close)
        threading.Thread(target=self.accept, daemon=True).start()

    def cut(self):
        """Breaks the latest connection."""
        self.connections[-1].shutdown(socket.SHUT_RDWR)

    def is_backed_up(self):
        """Whether more than a few small messages wait at the relay on the latest connection."""
        with contextlib.suppress(BlockingIOError):
            return len(self.connections[-1].recv(4096, socket.MSG_PEEK | socket.MSG_DONTWAIT)) == 4096
        return False

    def close(self):
        self.may_upload.set()
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                daemon = self.listener.accept()[0]
                self.sockets.append(daemon)
                server = socket.create_connection(("127.0.0.1", self.server_port))
                self.sockets.append(server)
                self.connections.append(daemon)
                for end in daemon, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for job in (self.upload, daemon, server), (self.download, server, daemon):
                    threading.Thread(target=self.run, args=job, daemon=True).start()

    @staticmethod
    def run(copy, source, target):
        with contextlib.suppress(OSError):
            copy(source, target)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def upload(self, daemon, server):
        due = 0
        while data := daemon.recv(16384):
            self.may_upload.wait()
            server.sendall(data)
            if rate := self.upload_rate:
                due = max(due, time.monotonic() - 0.02) + len(data) / rate
                time.sleep(max(0, due - time.monotonic()))

    def download(self, server, daemon):
        while data := server.recv(65536):
            daemon.sendall(data)
