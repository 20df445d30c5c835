"""What the tests of Lua's values, closures, modules and library share."""

import textwrap

import harness


class ValuesTest(harness.SystemTest):
    """A script here has `iso` already, and its lines keep their numbers."""

    def script(self, source):
        return 'local iso = require "isoport"; ' + textwrap.dedent(source).removeprefix("\n")

    def assert_prints(self, source, *lines):
        self.assertEqual(self.lua_lines(self.script(source)), list(lines))

    def assert_raises(self, source, code, *words):
        """The source raises an error value with this code, and these words in its message."""
        printed = self.lua_lines(self.script(
            f"local ok, problem = pcall(function() {source}\nend) "
            "print(ok, problem.code) print(problem.message)"))
        self.assertEqual(printed[0], f"false\t{code}", printed)
        for word in words:
            self.assertIn(word, "\n".join(printed[1:]))

    def serve(self, handler):
        """Registers a port with this handler as "service", and gives a client."""
        self.spawn_lua(self.script(f'iso.register("service", iso.port({handler}))'))
        return self.connect()
