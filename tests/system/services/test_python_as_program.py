"""The Python client as a configured program."""

import os
import sys

from program_case import ProgramTest
from python_case import PACKAGE, PythonTest

SERVER = f"""
import asyncio, os, signal, sys
sys.path.insert(0, {str(PACKAGE)!r})
import isoport

def handle(value):
    if value == "hang":
        print("hanging", flush=True)
        signal.pause()
    return os.getpid()

async def main():
    async with isoport.connect_async() as client:
        await client.serve("svc", handle)

asyncio.run(main()) if sys.argv[1] == "asyncio" else isoport.connect().serve("svc", handle)
"""


class Programs(ProgramTest):
    def check_that_a_kill_fails_only_the_running_call(self, form):
        self.start_programs({"svc": {"command": [sys.executable, "-B", "-c", SERVER, form]}})
        client = self.connect()
        first = client.call("svc", None)
        running, *waiting = [client.start_call("svc", value) for value in ("hang", 1, 2, 3)]
        self.wait_for_lines(1)
        self.wait_until(lambda: self.rows("clients", pid=first, received=5), "the calls to be written")
        self.kill_program(first)
        self.assertEqual(client.result(running).code, "closed")
        second = self.wait_for_program("running", restarts=1)["pid"]
        self.assertEqual([client.value(id) for id in waiting], [second] * 3)

    def test_a_kill_fails_only_the_running_call_of_a_blocking_server(self):
        self.check_that_a_kill_fails_only_the_running_call("blocking")

    def test_a_kill_fails_only_the_running_call_of_an_asyncio_server(self):
        self.check_that_a_kill_fails_only_the_running_call("asyncio")


# Its handler holds the first call until the test has ended the connection.
OUTLIVER = """
import asyncio, isoport, os, sys

def handle(value):
    print(value)
    if value == "first":
        sys.stdin.readline()

async def main():
    async with isoport.connect_async() as client:
        await client.serve("svc", handle)

try:
    asyncio.run(main()) if os.environ["FORM"] == "asyncio" else isoport.connect().serve("svc", handle)
except isoport.Disconnected:
    print("disconnected")
"""


class LostConnections(ProgramTest, PythonTest):
    def check_that_no_call_starts_without_its_start_frame(self, form):
        """A daemon that lives on gives such a call to another process."""
        self.start_programs({"svc": {"external_user": os.getuid()}})
        client = self.connect()
        for value in "first", "second":
            client.start_call("svc", value)
        program = self.start_python(OUTLIVER, FORM=form)
        program.wait_for_output("first")
        self.wait_until(lambda: self.rows("clients", pid=program.pid, received=2), "the calls to be written")
        self.daemon.kill()
        program.write("\n")
        self.assertEqual((program.wait(), program.lines), (0, ["first", "disconnected"]))

    def test_a_blocking_server_starts_no_call_of_a_lost_connection(self):
        self.check_that_no_call_starts_without_its_start_frame("blocking")

    def test_an_asyncio_server_starts_no_call_of_a_lost_connection(self):
        self.check_that_no_call_starts_without_its_start_frame("asyncio")
