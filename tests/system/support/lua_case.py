"""The base class for tests of the Lua runtime. A script states its expected output in `-->` comments."""

import re
import textwrap

import harness

# The prelude has no newline, so it does not shift a script's line numbers. `try(f, ...)` calls f, and prints
# the error that f raises.
PRELUDE = (
    'local iso = require "isoport"; local inbox = iso.port(); '
    "local function try(...) local ok, e = pcall(...); print(ok and 'no error' or e) end; "
)


def expected_lines(source):
    return re.findall(r"--> ?(.*)$", source, re.MULTILINE)


class LuaTest(harness.SystemTest):
    def script(self, source):
        """Writes a script that can use `iso`, `try` and the port `inbox`, and returns its path. The script
        closes `inbox` at the end of its main chunk."""
        text = textwrap.dedent(source).removeprefix("\n")
        return self.write_file("main.lua", f"{PRELUDE}{text}\ninbox:close()\n")

    def check(self, source, unreceived_errors=0):
        """Runs a script, and asserts that it prints what its `-->` comments say, in order, and exits 0. If
        descendants are to die of errors that nobody receives, it must report that many, and exit 1."""
        result = self.run_cli("run", self.script(source))
        self.assertTrue(expected_lines(source))
        lines = [line.replace(f"{self.folder}/", "").replace("\t", " ") for line in result.lines]
        self.assertEqual(lines, expected_lines(source), result.stderr)
        self.assertEqual(result.returncode, 1 if unreceived_errors else 0, result)
        if unreceived_errors:
            self.assertIn(f"isoport: failed: {unreceived_errors} descendant", result.stderr)
        return result

    def spawn(self, client, source, **params):
        """Starts a script whose prelude defines only `iso`, and returns the isolate's handle."""
        text = 'local iso = require "isoport"; ' + textwrap.dedent(source).removeprefix("\n")
        return client.request("spawn", path=str(self.folder / "script.lua"), source=text, **params)

    def kill(self, client, handle):
        client.request("kill", isolate=handle["control_port"], capability=handle["terminate_capability"],
                       priority="immediate")

    def start_echo(self, client):
        self.spawn(client, 'iso.register("echo", iso.port(function(m) return m end))', name="echo")

    def wait_for_memory(self, baseline):
        """Waits until accounted memory is back at `baseline`. A dead isolate's memory is refunded only when
        its worker thread releases the isolate, which can be after the death is reported."""
        self.wait_until(lambda: self.status()["memory"] <= baseline, f"accounted memory to be {baseline}")
