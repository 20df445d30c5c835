"""The base class for tests of isoport.store."""

import json
import textwrap

import harness
from faulty_disk import FaultyDisk

PRELUDE = 'local iso, store = require "isoport", require "isoport.store"; '

# A service named "svc". Each message is Lua source, which its handler runs with `iso` and `store` in scope.
INTERPRETER = f"""
    {PRELUDE}
    local function run(source) return assert(load("local iso, store = ...; " .. source))(iso, store) end
    iso.register("svc", iso.port(run))
"""


class StoreTest(harness.SystemTest):
    def setUp(self):
        super().setUp()
        self.disk = FaultyDisk(self)

    def run_with_store(self, source, *arguments, name="s"):
        return self.run_lua(PRELUDE + textwrap.dedent(source), "--grant", f"store={name}", *arguments)

    def store_lines(self, source, *arguments, name="s"):
        result = self.run_with_store(source, *arguments, name=name)
        self.assertEqual(result.returncode, 0, result)
        return result.lines

    def spawn_with_store(self, source, name="svc", store="s", **options):
        path = self.write_lua(PRELUDE + textwrap.dedent(source), f"{name}.lua")
        return self.observer.request("spawn", path=str(path), name=name, grants={"store": store}, **options)

    def start_interpreter(self, **options):
        """Spawns INTERPRETER with the store "s", and returns a client."""
        self.handle = self.spawn_with_store(INTERPRETER, **options)
        return self.connect()

    def start_configured(self, source, **entry):
        """Starts a daemon whose configuration has the script as "svc", with the store "s"."""
        self.write_lua(PRELUDE + textwrap.dedent(source), "svc.lua")
        config = {"isolates": {"svc": {"script": "svc.lua", "grants": {"store": "s"}, **entry}}}
        self.launch_daemon(harness.ISOPORTD, "--config", self.write_file("isoport.json", json.dumps(config)))
        return self.connect()

    def control(self, method, **params):
        handle = self.observer.request("isolate", name="svc")
        return self.observer.request(method, isolate=handle["control_port"],
                                     capability=handle["terminate_capability"], **params)

    def wait_until_ended(self):
        self.wait_until(lambda: not self.rows("isolates", name="svc"), "svc to end")

    def wait_until_handled(self, client):
        """Returns when svc has handled all that the client has sent it, even while the disk stalls."""
        client.open("probe")
        client.post("svc", 'iso.send("probe", true)')
        client.receive()
        client.request("unregister", name="probe")

    def stored(self, name="s"):
        """What the disk has of a store, as a dict."""
        found, after = {}, None
        while True:
            page = self.observer.request("store", name=name, after=after)
            found.update((row["key"], row["value"]) for row in page["rows"])
            if (after := page["next"]) is None:
                return found
