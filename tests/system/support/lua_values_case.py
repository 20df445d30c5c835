"""The base class for tests of Lua's values, closures, modules and standard library."""

import textwrap

import harness


class ValuesTest(harness.SystemTest):
    """Defines `iso` on the first line of each script, so that the script's line numbers do not shift."""

    def script(self, source):
        return 'local iso = require "isoport"; ' + textwrap.dedent(source).removeprefix("\n")

    def assert_prints(self, source, *lines):
        self.assertEqual(self.lua_lines(self.script(source)), list(lines))

    def assert_raises(self, source, code, *words):
        """Asserts that the source raises an error value with this code, and these words in its message."""
        printed = self.lua_lines(self.script(
            f"local ok, problem = pcall(function() {source}\nend) "
            "print(ok, problem.code) print(problem.message)"))
        self.assertEqual(printed[0], f"false\t{code}", printed)
        for word in words:
            self.assertIn(word, "\n".join(printed[1:]))

    def serve(self, handler):
        """Registers a port with this handler as "service", and returns a new client."""
        self.spawn_lua(self.script(f'iso.register("service", iso.port({handler}))'))
        return self.connect()
