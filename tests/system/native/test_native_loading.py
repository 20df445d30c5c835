"""Building modules, loading them, and what is said of a file that is not one."""

import os
import re
import shlex
from pathlib import Path

from build_tree import COMPILER, InstalledTest, output_of
from cli_case import CommandTest
from native_case import MODULES, build_module

CPP_MODULE = r"""
#include <isoport-module.h>
#include <isoport.h>

static int start(isom_self *self, const isom_event *, void *) {
    isom_spawn_options options = ISOM_SPAWN_OPTIONS_INIT;
    auto child = [](isom_self *self, const isom_event *, void *) {
        return isom_print(self, "%s", isom_strerror(ISO_E_FULL));
    };
    auto ignore = [](isom_self *self, const isom_event *, void *) { return isom_exit(self), 0; };
    int error = isom_open(self, ignore, nullptr, &options.on_exit);
    return error ? error : isom_spawn(self, child, nullptr, 0, &options, nullptr);
}

ISOM_MODULE(start);
"""


class Loading(CommandTest):
    def build(self, *flags, name="edition.so"):
        return build_module(self.folder / name, MODULES / "edition.c", *flags)

    def assert_not_loaded(self, path, code, *words):
        for command in ("spawn", "run"):
            self.assert_error(self.run_cli(command, path), 1, code, str(path), *words)
        self.assertEqual(self.rows("isolates"), [])
        self.wait_until(lambda: not self.copies(), "the daemon to drop its copy")

    def copies(self):
        """How many descriptors the daemon has for modules."""
        listing = self.run_program("ls", "-l", f"/proc/{self.daemon.pid}/fd").stdout
        return len(re.findall(r"memfd:\S+\.so", listing))

    def answer(self, name):
        return self.observer.call(name, None)

    def test_a_missing_file_is_not_found(self):
        with self.refused("not_found", "/absent.so", "No such file"):
            self.observer.request("spawn", path=str(self.folder / "absent.so"))
        self.assertRegex(self.run_cli("spawn", "absent.so").stderr, r"^isoport: not_found: .*/absent\.so")

    def test_what_is_not_a_library_is_refused(self):
        (self.folder / "folder.so").mkdir()
        os.mkfifo(self.folder / "fifo.so")
        for name in ("folder.so", "fifo.so"):
            self.assert_not_loaded(self.folder / name, "invalid", "not a regular file")
        for content in ("", "print('Lua')\n" * 20):
            self.assert_not_loaded(self.write_file("text.so", content), "invalid", "not a shared library")
        self.assert_not_loaded(self.build("-c", "-Wno-error", name="object.so"), "invalid", "ET_DYN")

    def test_a_file_that_is_cut_short_is_refused(self):
        whole = self.build().read_bytes()
        for size in (100, 1000, 4100):
            self.assert_not_loaded(self.write_file("part.so", whole[:size]), "invalid", "cut short")

    def test_a_file_of_just_over_4_gib_is_refused_for_its_size(self):
        module = self.build()
        os.truncate(module, (1 << 32) + module.stat().st_size)
        with self.refused("limit", "limit memory"):
            self.observer.request("spawn", path=str(module))

    def test_a_missing_symbol_is_named(self):
        self.assert_not_loaded(self.build("-DUNDECLARED"), "invalid", "symbol isoport_module", "ISOM_MODULE")
        self.assert_not_loaded(self.build("-DNEEDS_MORE"), "invalid", "isom_from_the_future", "newer isoport")

    def test_a_wrong_version_is_refused_with_both_versions(self):
        for version in (0, 5):
            self.assert_not_loaded(self.build(f"-DVERSION={version}"), "invalid", f"for version {version} ",
                                   "has version 4")

    def test_a_module_takes_no_source(self):
        with self.refused("invalid", "no source"):
            self.observer.request("spawn", path=str(self.build()), source=b"")

    def test_lua_cannot_load_a_module(self):
        self.build()
        lines = self.lua_lines("""
            local iso = require "isoport"
            print((pcall(iso.spawn_file, "edition.so", "loaded")), (pcall(require, "edition")))
            print(package and package.loadlib, iso.lookup("loaded"))
        """)
        self.assertEqual(lines, ["false\tfalse", "nil\tnil"])

    def test_each_spawn_runs_the_file_as_it_is_then_with_statics_of_its_own(self):
        second = self.build("-DEDITION=2").read_bytes()
        path = self.build()
        self.cli_output("spawn", path, '"old"')
        self.cli_output("spawn", path, '"twin"')
        self.assertEqual([self.answer(name) for name in ("old", "old", "twin")], [[1, 1], [1, 2], [1, 1]])
        path.write_bytes(b"")  # in place, as cp does
        self.assertEqual(self.answer("old"), [1, 3])
        path.write_bytes(second)
        self.cli_output("spawn", path, '"new"')
        self.assertEqual([self.answer("new"), self.answer("old")], [[2, 1], [1, 4]])

    def test_a_second_spawn_for_one_name_fails_and_says_to_reload(self):
        first = self.cli_output("spawn", self.build(), '"one"').strip()
        self.assert_error(self.run_cli("spawn", self.build("-DEDITION=2"), '"one"'), 1, "failed",
                          f'the name "one" is held by isolate {first} (edition.so)',
                          f"use `isoport reload {first}`")
        self.cli_output("reload", first)
        self.assertEqual(self.answer("one"), [2, 1])

    def test_a_module_is_unloaded_with_its_last_isolate(self):
        id = self.cli_output("spawn", self.build(), '"one"').strip()
        self.assertEqual(self.copies(), 1)
        self.cli_output("kill", id)
        self.wait_until(lambda: not self.copies(), "the daemon to drop its copy")
        self.assertNotIn("edition.so", Path(f"/proc/{self.daemon.pid}/maps").read_text())

    def test_one_that_cannot_be_unloaded_does_not_stand_in_for_the_next(self):
        for edition in (1, 2, 3):
            path = self.build(f"-DEDITION={edition}", "-Wl,-z,nodelete")
            baseline = self.status()["memory"]
            handle = self.observer.request("spawn", path=str(path), message="one")
            self.assertEqual(self.answer("one"), [edition, 1])
            self.observer.request("kill", isolate=handle["control_port"], priority="immediate",
                                  capability=handle["terminate_capability"])
            self.wait_until(lambda: self.status()["memory"] <= baseline, "the module to be released")


class Installed(InstalledTest):
    def build(self, source, *flags):
        includes = output_of("pkg-config", "--cflags", "isoport", PKG_CONFIG_SYSROOT_DIR=self.root,
                             PKG_CONFIG_PATH=self.installed("isoport.pc").parent)
        module = self.folder / f"{source.stem}.so"
        output_of(*COMPILER, "-shared", "-fPIC", *shlex.split(includes), "-o", module, source, *flags)
        self.launch_daemon(self.installed("bin/isoportd"))
        return module

    def test_the_example_resolves_addresses(self):
        self.cli_output("spawn", self.build(self.installed("resolver.c")))
        # Only numbers, so that no name server is asked.
        self.assertEqual(self.cli_output("call", "resolver", '"127.1"'), '["127.0.0.1"]\n')
        self.assertEqual(self.observer.call("resolver", "0000:" * 7 + "0001"), ["::1"])
        for message in (5, None, "", "x" * 256, "127.1\0"):
            with self.subTest(message), self.refused("failed", "must be a host name"):
                self.observer.call("resolver", message)

    def test_the_manuals_module_counts(self):
        source = re.search(r"```c\n(.*?)```", self.installed("modules.md").read_text(), re.DOTALL)[1]
        self.cli_output("spawn", self.build(self.write_file("tally.c", source)))
        self.assertEqual([self.cli_output("call", "tally", "null") for _ in range(2)], ["1\n", "2\n"])

    def test_the_manuals_service_dims(self):
        source = re.search(r"(?s)`dimmer.c`.*?```c\n(.*?)```", self.installed("modules.md").read_text())[1]
        self.cli_output("spawn", self.build(self.write_file("dimmer.c", source)))
        for params, level in ({"level": 40}, 40), (None, 100):
            self.assertEqual(self.observer.call("dimmer", params, method="set"), level)
        with self.refused("failed", "from 0 to 100") as error:
            self.observer.call("dimmer", {"level": 2**63 - 1}, method="set")
        self.assertEqual(error["name"], "BadLevel")

    def test_a_cpp_module_can_include_both_headers_and_hide_its_symbols(self):
        module = self.build(self.write_file("module.cpp", CPP_MODULE), "-std=c++11", "-pedantic",
                            "-fvisibility=hidden", "-lstdc++")
        self.assertEqual(self.cli_output("run", module), "full\n")

    def test_the_daemon_exports_every_function_that_the_header_declares(self):
        header = self.installed("isoport-module.h").read_text()
        declared = re.findall(r"^ISOM_API [^(;]*?(isom_\w+)\(", header, re.MULTILINE)
        self.assertIn("isom_post", declared)
        symbols = output_of("nm", "--dynamic", "--defined-only", "--portability",
                            self.installed("bin/isoportd"))
        self.assertCountEqual(re.findall(r"^iso\w+", symbols, re.MULTILINE), declared)
