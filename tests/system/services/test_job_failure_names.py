"""A queue keeps the name of a job's failure in its text, whatever language the worker is in."""

import isoport
from harness import DEADLINE
from lua_case import LuaTest
from python_case import PythonTest


class Names(PythonTest, LuaTest):
    def check_the_error_of_a_job(self, start_worker):
        client = self.client()
        client.request("queue_create", name="work", attempts=1)
        start_worker()
        with self.raises(isoport.Failed, message="Broken: it broke"):
            client.wait_job(client.enqueue("work"), DEADLINE)

    def test_a_process(self):
        def work(_):
            raise isoport.Failed("it broke", name="Broken")

        self.check_the_error_of_a_job(lambda: self.in_thread(self.client().serve, "work", work, kind="pool"))

    def test_an_isolate(self):
        self.check_the_error_of_a_job(lambda: self.spawn(self.connect(), """
            local iso = require "isoport"
            iso.register("work", iso.port(function() iso.fail("Broken", "it broke") end), "pool")
        """))
