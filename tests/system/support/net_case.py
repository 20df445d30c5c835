"""Support for tests of isoport.net. Everything stays on loopback, or in the test's folder."""

import os
import socket
import struct
import textwrap

import lua_case
from wire import DEADLINE

# The prelude has no newline, so it does not shift a script's line numbers. `try` prints the error that a
# function raises, `code` returns that error's code, and `pair` returns both ends of a new connection.
PRELUDE = (
    'local iso = require "isoport"; local net = require "isoport.net"; '
    "local function try(...) local ok, e = pcall(...); print(ok and 'no error' or e) end; "
    "local function code(...) local ok, e = pcall(...); return ok and 'no error' or e.code end; "
    "local function pair(at) local s <close> = net.listen(at or '127.0.0.1:0'); "
    "local c = net.connect(s.address); return c, s:accept() end; "
)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def read_line(connection):
    line = b""
    while not line.endswith(b"\n") and (byte := connection.recv(1)):
        line += byte
    return line


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class NetTest(lua_case.LuaTest):
    def grants(self):
        addresses = ["localhost:*", f"{self.folder}/*"]
        return {"listen": addresses, "connect": addresses}

    def flags(self, grants=None):
        grants = self.grants() if grants is None else grants
        return [word for right, each in grants.items() for one in each
                for word in ("--grant", f"{right}={one}")]

    def script(self, source, name="main.lua"):
        text = textwrap.dedent(source).removeprefix("\n").replace("FOLDER", str(self.folder))
        return self.write_file("new.lua", PRELUDE + text).rename(self.folder / name)

    def check(self, source, grants=None):
        """Runs a script followed by `iso.exit()`, and asserts that it prints what its `-->` comments say."""
        result = self.run_cli("run", *self.flags(grants), self.script(source + "\niso.exit()"))
        lines = [line.replace(str(self.folder), "FOLDER").replace("\t", " ") for line in result.lines]
        self.assertTrue(lua_case.expected_lines(source))
        self.assertEqual(lines, lua_case.expected_lines(source), result.stderr)
        self.assertEqual(result.returncode, 0, result)

    def serve(self, source, *flags):
        """Starts a script in which `server` is a listening TCP socket, and returns the `isoport run`
        process. `dial` then connects to that socket."""
        head = 'local server = net.listen("127.0.0.1:0"); print(server.port); '
        script = self.script(head + textwrap.dedent(source).removeprefix("\n"))
        process = self.start_cli("run", "--name", "server", *self.flags(), *flags, script)
        process.wait_for_output("\n")
        self.assertTrue(process.lines, process)
        self.port = int(process.lines[0])
        return process

    def dial(self):
        connection = socket.create_connection(("127.0.0.1", self.port), DEADLINE)
        self.addCleanup(connection.close)
        return connection

    def ask(self, connection, line=b"hello\n"):
        connection.sendall(line)
        return read_line(connection)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.daemon.pid}/fd"))
