"""The base class for tests of isoport.fs and of file grants."""

import textwrap

from lua_case import LuaTest, expected_lines

# `code(f, ...)` calls f, and returns the code of the error that f raises, or "ok".
PRELUDE = (
    'local fs = require "isoport.fs"; '
    'local function code(...) local ok, e = pcall(...); return ok and "ok" or e.code end; '
)


class FilesTest(LuaTest):
    def setUp(self):
        super().setUp()
        self.data = self.folder / "data"
        self.data.mkdir()

    def check(self, source, **params):
        """Runs a script, and asserts that it prints what its `-->` comments say. The script can also use
        `fs` and `code`. It is granted the folder `data`, unless `params` has other grants."""
        client = self.connect()
        path = self.script(PRELUDE + textwrap.dedent(source))
        client.request("spawn", path=str(path), console=client.open(), wait=False,
                       **{"grants": {"files": [str(self.data)]}, **params})
        lines = []
        while "exit" not in (event := client.receive().message):
            self.assertIn("print", event)
            lines.append(event["print"].decode().replace(f"{self.folder}/", "").replace("\t", " "))
        client.close()
        self.assertTrue(lines)
        self.assertEqual(lines, expected_lines(source))
