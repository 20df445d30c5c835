"""Support for tests that build the C examples with the commands in their own first comments."""

import re
import shlex
import shutil

from build_tree import COMPILER, InstalledTest, class_folder, output_of


class ExampleTest(InstalledTest):
    """Installs isoport once for the class, and copies the installed examples to the folder `examples`."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.examples = shutil.copytree(cls.installed("counter.lua").parent, class_folder(cls) / "examples")
        cls.libraries = cls.installed("libisoport.so").parent

    @classmethod
    def build_example(cls, name):
        """Runs the commands of the file's first comment, as far as the one that compiles it."""
        source = cls.examples / name
        commands = re.findall(r"(?m)^ \*     (.*)", source.read_text().partition("*/")[0])
        last = next(index for index, command in enumerate(commands) if command.startswith("cc "))
        script = [f'cc() {{ command {shlex.join(COMPILER)} "$@"; }}', f"cd {shlex.quote(str(source.parent))}",
                  *commands[:last + 1]]
        output_of("sh", "-ec", "\n".join(script), PKG_CONFIG_SYSROOT_DIR=cls.root,
                  PKG_CONFIG_PATH=cls.installed("isoport.pc").parent)

    def setUp(self):
        super().setUp()
        self.environment["LD_LIBRARY_PATH"] = self.libraries
