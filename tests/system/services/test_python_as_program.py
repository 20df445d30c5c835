"""The Python client as a configured program."""

import sys

from program_case import ProgramTest
from python_case import PACKAGE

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
