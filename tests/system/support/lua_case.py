"""What the tests of the Lua runtime share."""

import re
import textwrap

import harness

# On one line, so that a script's line numbers are as written. `try` prints the error that a call raises.
PRELUDE = (
    'local iso = require "isoport"; local inbox = iso.port(); '
    "local function try(...) local ok, e = pcall(...); print(ok and 'no error' or e) end; "
)


def expected_lines(source):
    return re.findall(r"--> ?(.*)$", source, re.MULTILINE)


class LuaTest(harness.SystemTest):
    def script(self, source):
        """A file with `iso`, `try` and a port `inbox`, which closes when the main chunk returns."""
        text = textwrap.dedent(source).removeprefix("\n")
        return self.write_file("main.lua", f"{PRELUDE}{text}\ninbox:close()\n")

    def check(self, source):
        """The script ends by itself, having printed what its `-->` comments say, in their order."""
        result = self.run_cli("run", self.script(source))
        self.assertTrue(expected_lines(source))
        lines = [line.replace(f"{self.folder}/", "").replace("\t", " ") for line in result.lines]
        self.assertEqual(lines, expected_lines(source), result.stderr)
        self.assertEqual(result.returncode, 0, result)
        return result

    def spawn(self, client, source, **params):
        """Starts a script that has `iso` and nothing else, and gives its handle."""
        text = 'local iso = require "isoport"; ' + textwrap.dedent(source).removeprefix("\n")
        return client.request("spawn", path=str(self.folder / "script.lua"), source=text, **params)

    def kill(self, client, handle):
        client.request("kill", isolate=handle["control_port"], capability=handle["terminate_capability"],
                       priority="immediate")

    def start_echo(self, client):
        self.spawn(client, 'iso.register("echo", iso.port(function(m) return m end))', name="echo")

    def wait_for_memory(self, baseline):
        """An isolate's memory is given back only once its worker has let go of it."""
        self.wait_until(lambda: self.status()["memory"] <= baseline, f"accounted memory to be {baseline}")
