"""The service on the C library's page compiles, and does what the manual shows."""

import re
import textwrap

import harness
from build_tree import BUILD, COMPILER, SOURCE, output_of


class Service(harness.SystemTest):
    def test_the_example_serves_its_methods(self):
        blocks = re.findall(r"(?ms)^```c\n(.*?)^```", (SOURCE / "docs/c-library.md").read_text())
        [source] = (block for block in blocks if "ISO_SERVICE" in block)
        libraries, program = BUILD / "client/lib/.libs", self.folder / "lights"
        output_of(*COMPILER, "-std=c11", "-pedantic", f"-I{SOURCE}/client/lib", f"-I{SOURCE}/proto",
                  self.write_file("lights.c", source), f"-L{libraries}", "-lisoport", "-o", program)
        self.need_daemon()
        self.start_program(program, env={"LD_LIBRARY_PATH": libraries})
        self.wait_for_name("lights")

        reader = self.connect()  # It never reports what it has read, which must hold up nobody else.
        reader.next_part(reader.start_call("lights", {"to": 10 ** 12}, method="count", stream=True))
        self.assertEqual(self.run_cli("call", "lights", "set", '{"room": "hall", "level": 0}').lines,
                         ['"off"'])
        self.assertEqual(self.run_cli("call", "lights", "count", '{"to": 2}').lines, ["1", "2"])
        self.assertIn("NoSuchRoom", self.run_cli("call", "lights", "set", '{"room": "attic"}').stderr)
        self.assertIn(textwrap.indent(self.run_cli("describe", "lights").stdout, "    "),
                      (SOURCE / "docs/command-line.md").read_text())
