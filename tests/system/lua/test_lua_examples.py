"""The conformance scripts, the manual's examples and the shipped ones do what they say."""

import re

from harness import SOURCE
from lua_case import LuaTest, expected_lines


class Examples(LuaTest):
    def run_side_by_side(self, cases):
        running = [(path, lines, self.start_cli("run", path)) for path, lines in cases]
        for path, lines, process in running:
            with self.subTest(path.name):
                self.assertEqual(process.wait(), 0, process)
                self.assertEqual([line.replace("\t", " ") for line in process.lines], lines)

    def conform(self, workers):
        self.start_daemon(workers=workers)
        scripts = sorted((SOURCE / "tests/conformance").glob("*.lua"))
        self.assertGreaterEqual(len(scripts), 12)
        self.run_side_by_side((path, path.with_suffix(".out").read_text().splitlines()) for path in scripts)

    def test_scripts_print_what_the_dart_vm_does_with_1_worker(self):
        self.conform(1)

    def test_scripts_print_what_the_dart_vm_does_with_8_workers(self):
        self.conform(8)

    def test_the_manuals_examples_print_what_it_says(self):
        blocks = re.findall(r"```lua\n(.*?)```", (SOURCE / "docs/isolates.md").read_text(), re.DOTALL)
        self.assertGreaterEqual(len(blocks), 8)
        self.run_side_by_side((self.write_lua(block), expected_lines(block)) for block in blocks)

    def test_the_counter_counts_from_its_message_and_refuses_to_run_twice(self):
        counter = SOURCE / "conf/examples/counter.lua"
        self.cli_output("spawn", counter, 100)
        self.assertEqual([self.cli_output("call", "counter", 5) for _ in range(2)], ["105\n", "110\n"])
        self.assertIn("use `isoport reload ", self.run_cli("spawn", counter).stderr)

    def test_the_editor_definitions_and_the_manual_cover_the_whole_module(self):
        fields = self.lua_lines('for name in pairs(require "isoport") do print(name) end')
        definitions = (SOURCE / "daemon/lua/meta/isoport.lua").read_text()
        self.assertCountEqual(re.findall(r"^(?:function )?iso\.(\w+)[ (]", definitions, re.MULTILINE), fields)
        manual = (SOURCE / "docs/lua.md").read_text() + (SOURCE / "docs/lua-values.md").read_text()
        self.assertEqual([name for name in fields if f"iso.{name}" not in manual], [])
