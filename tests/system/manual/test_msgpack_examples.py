"""The examples that build and read structured messages with msgpack-c do what their comments say."""

import re
import shlex

from example_case import ExampleTest


class Summary(ExampleTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.build_example("summary_module.c")
        cls.build_example("summary_client.c")

    def run_client(self, *arguments):
        return self.run_program(self.examples / "summary", *arguments)

    def shown(self, name, command):
        """Returns the arguments that the example's comment gives the command, and what it says is printed."""
        text = (self.examples / name).read_text()
        return (shlex.split(re.search(rf"(?m)^ \*     {command} (.*)", text)[1]),
                re.search(r'That prints "?(.*?)"?\. ', text)[1] + "\n")

    def test_both_print_what_their_comments_say(self):
        self.cli_output("spawn", self.examples / "summary.so")
        arguments, printed = self.shown("summary_module.c", "isoport call")
        self.assertEqual(self.cli_output("call", *arguments), printed)
        arguments, printed = self.shown("summary_client.c", "./summary")
        self.assertEqual(self.run_client(*arguments).stdout, printed)

    def test_the_module_takes_any_order_and_refuses_other_shapes(self):
        self.cli_output("spawn", self.examples / "summary.so")
        self.assertEqual(self.observer.call("summary", {"readings": [-3, 4.0, 2], 1: 2, "sensor": "é"}),
                         {"sensor": "é", "count": 3, "mean": 1, "range": [-3, 4]})
        for message, words in [(5, "must be a map"), ({"sensor": 1}, "is a string"),
                               ({"sensor": "a"}, "an array"),
                               ({"sensor": "a", "readings": [1, "2"]}, "reading 2 is not a number")]:
            with self.subTest(message), self.refused("failed", words):
                self.observer.call("summary", message)
        self.assertRegex(self.run_client("hall").stderr, r"^summary: failed: .*at least one number")
        self.assertEqual(self.run_client("hall", "warm").stderr, "summary: not a number: warm\n")

    def test_the_client_refuses_a_reply_of_another_shape(self):
        self.spawn_lua("""
            local iso = require "isoport"
            iso.register("summary", iso.port(function() return { sensor = "a", mean = 1, range = {} } end))
        """)
        result = self.run_client("hall", "1")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("a range of two numbers", result.stderr)
