"""What `make install` leaves, used as a user would use it, and what configure says when it cannot go on."""

import json
import os
import re
import shlex

import pytest

import harness
from build_tree import BUILD, COMPILER, SOURCE, InstalledTest, output_of

CPP_PROGRAM = r"""
#include <isoport.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

struct Disconnect {
    void operator()(iso_client *client) const { iso_disconnect(client); }
};

int main() {
    iso_options options = ISO_OPTIONS_INIT;
    iso_client *raw = nullptr;
    if (iso_connect(&raw, &options) < 0)
        return 1;
    std::unique_ptr<iso_client, Disconnect> client(raw);
    iso_spawn_options spawn = ISO_SPAWN_OPTIONS_INIT;
    char *reply = nullptr;
    if (iso_spawn(raw, "counter.lua", &spawn, nullptr) < 0 ||
        iso_call_json(raw, iso_named("counter"), "42", ISO_FOREVER, &reply) < 0)
        return 2;
    std::puts(reply);
    std::free(reply);
}
"""


class Installed(InstalledTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.programs = cls.installed("bin/isoportd").parent
        cls.libraries = cls.installed("libisoport.so").parent
        cls.examples = cls.installed("counter.lua").parent

    def setUp(self):
        super().setUp()
        self.environment["PATH"] = f"{self.programs}:{os.environ['PATH']}"

    def start_installed_daemon(self):
        self.launch_daemon(self.programs / "isoportd")

    def shell(self, line):
        result = self.run_program("sh", "-c", line)
        self.assertEqual((result.returncode, result.stderr), (0, ""), result)
        return result.stdout

    def pkg_config(self, *options):
        return shlex.split(output_of("pkg-config", *options, "isoport", PKG_CONFIG_SYSROOT_DIR=self.root,
                                     PKG_CONFIG_PATH=self.installed("isoport.pc").parent))

    def build(self, source, *flags):
        program = self.folder / source.stem
        output_of(*COMPILER, *self.pkg_config("--cflags"), "-o", program, source, *flags)
        return program

    def needed_libraries(self, path):
        return re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", path, LC_ALL="C"))

    def test_the_installed_programs_run_the_transcript(self):
        self.write_file("events.jsonl", '{"door": "open"}\n{"temperature": 21.5}\n')
        self.start_installed_daemon()
        self.shell(f"isoport spawn {shlex.quote(str(self.examples))}/counter.lua")
        self.assertEqual(self.shell("isoport call counter 5"), "5\n")
        self.assertEqual(self.shell("isoport call counter 5"), "10\n")
        listener = self.start_program("isoport", "listen", "events")
        self.shell("isoport lookup events --wait forever")
        self.shell("isoport post events - < events.jsonl")
        listener.wait_for_output('{"door":"open"}\n{"temperature":21.5}\n')
        ports = json.loads(self.shell("isoport ports --json"))
        self.assertEqual([(row["names"], row["received"]) for row in ports],
                         [(["counter"], 2), (["events"], 2)])
        self.assertEqual(self.daemon.log, "")

    def assert_the_examples_work(self, flags, needs):
        server, caller = (self.build(self.examples / name, *flags) for name in ("server.c", "caller.c"))
        self.assertEqual([name for name in self.needed_libraries(caller) if "isoport" in name], needs)
        self.start_installed_daemon()
        serving = self.start_program(server)
        self.wait_for_name("echo")
        result = self.run_program(caller, "echo", '{"hello": "world"}')
        self.assertEqual((result.returncode, result.stdout), (0, '{"hello":"world"}\n'), result)
        self.shell("isoport post echo [1,2]")
        serving.wait_for_output("[1,2]\n")
        result = self.run_program(caller, "nobody", "1")
        self.assertEqual(result.returncode, 1, result)
        self.assertRegex(result.stderr, r"^caller: not_found: .*nobody")

    def test_the_examples_work_with_the_shared_library(self):
        self.environment["LD_LIBRARY_PATH"] = self.libraries
        self.assert_the_examples_work(self.pkg_config("--libs"), needs=["libisoport.so.0"])

    def test_the_examples_work_with_the_static_library(self):
        if "disable static" in output_of(BUILD / "libtool", "--features"):
            self.skipTest("configured with --disable-static")
        flags = ["-Wl,-Bstatic", *self.pkg_config("--static", "--libs"), "-Wl,-Bdynamic"]
        self.assert_the_examples_work(flags, needs=[])

    def test_the_gateway_is_whole(self):
        gateway = self.examples / "gateway"
        self.assertEqual(sorted(os.listdir(gateway)),
                         sorted(path.name for path in SOURCE.glob("conf/examples/gateway/*.*")))
        self.assertIn("3 isolates", self.shell(f"isoportd --check --config {gateway}/isoport.json"))

    def test_the_job_queue_example_is_whole(self):
        reports = self.examples / "reports"
        self.assertEqual(sorted(os.listdir(reports)), ["isoport.json", "submit.py", "worker.py"])
        self.shell(f"isoportd --check --config {reports}/isoport.json")

    def test_a_cpp_program_can_use_the_library(self):
        program = self.build(self.write_file("program.cpp", CPP_PROGRAM), "-std=c++11", "-pedantic",
                             *self.pkg_config("--libs"), "-lstdc++")
        self.start_installed_daemon()
        result = self.run_program(program, cwd=self.examples, env={"LD_LIBRARY_PATH": self.libraries})
        self.assertEqual((result.returncode, result.stdout), (0, "42\n"), result)

    def test_the_libraries_export_exactly_what_the_header_declares(self):
        header = self.installed("isoport.h").read_text()
        declared = sorted(re.findall(r"^ISO_EXPORT [^(]*?(iso_\w+)\(", header, re.MULTILINE))
        self.assertIn("iso_connect", declared)
        listings = [("--dynamic", self.libraries / "libisoport.so"),
                    *(("--extern-only", path) for path in self.libraries.glob("libisoport.a"))]
        for option, library in listings:
            symbols = output_of("nm", option, "--defined-only", "--portability", library)
            symbols = re.sub(r"(?m)^\w*(__llvm_pr|lprof).*", "", symbols)  # scripts/coverage adds these
            self.assertEqual(sorted(re.findall(r"^(\S+) [A-Za-z] ", symbols, re.MULTILINE)), declared)

    def test_the_programs_and_pkg_config_give_one_version(self):
        [version] = self.pkg_config("--modversion")
        self.assertEqual(self.shell("isoport --version; isoportd --version"),
                         f"isoport {version}\nisoportd {version}\n")

    def test_the_links_of_the_installed_manual_lead_to_its_pages(self):
        readme = self.installed("README.md")
        targets = {page.parent / target for page in [readme, *readme.parent.glob("docs/*.md")]
                   for target in re.findall(r"\]\(([\w./-]+\.md)[#)]", page.read_text())}
        self.assertIn(readme.parent / "docs/command-line.md", targets)
        self.assertEqual([str(target) for target in targets if not target.exists()], [])

    def test_the_default_configuration_is_valid_and_has_a_folder_for_more(self):
        config = self.installed("isoport/isoport.json")
        self.assertIn("1 file", self.shell(f"isoportd --check --config {shlex.quote(str(config))}"))
        self.assertTrue((config.parent / "conf.d").is_dir())

    def test_no_installed_file_names_destdir(self):
        files = [path for path in self.root.rglob("*") if path.is_file()]
        self.assertIn(self.installed("isoportd.8"), files)
        self.assertEqual([path for path in files if bytes(self.root) in path.read_bytes()], [])

    def test_a_configuration_that_is_there_outlives_install_and_uninstall(self):
        config = self.write_file(self.installed("isoport/isoport.json").relative_to(self.root),
                                 '{"access": []}')
        for target in ("install", "uninstall"):
            output_of("make", "-C", BUILD, target, f"DESTDIR={self.folder}")
            self.assertEqual(config.read_text(), '{"access": []}')

    def test_uninstall_leaves_no_file(self):
        output_of("make", "-C", BUILD, "install", f"DESTDIR={self.folder}")
        output_of("make", "-C", BUILD, "uninstall", f"DESTDIR={self.folder}")
        self.assertEqual([path for path in self.folder.rglob("*") if not path.is_dir()], [])


@pytest.mark.scale
class Configure(harness.SystemTest):
    def configure(self, versions):
        """Runs configure where pkg-config knows only these libraries."""
        # A tree of its own, since the real one may be configured in place.
        for name in ("configure", ".aux", "proto"):
            (self.folder / name).symlink_to(SOURCE / name)
        for name, version in versions.items():
            self.write_file(f"libraries/{name}.pc", f"Name: {name}\nDescription: Mock\nVersion: {version}\n")
        return self.run_program("./configure", "--quiet", "--no-create", deadline=120, env={
            "PKG_CONFIG_LIBDIR": self.folder / "libraries", "PKG_CONFIG_PATH": None, "CFLAGS": None})

    def assert_four_are_missing(self, result):
        self.assertEqual(result.returncode, 1, result)
        self.assertIn("missing: libevent 2.1.9 or later, msgpack-c 3.3 or later, "
                      "Lua 5.4.4 or a later 5.4, SQLite 3.35 or later.\n", result.stderr)
        self.assertIn("apt-get install libevent-dev libmsgpack-dev liblua5.4-dev libsqlite3-dev\n",
                      result.stderr)

    def test_configure_names_each_missing_package_and_no_other(self):
        self.assert_four_are_missing(self.configure({"libcjson": "1.7.15", "lua": "5.3.6"}))

    def test_configure_refuses_the_release_before_each_that_we_need(self):
        self.assert_four_are_missing(self.configure({
            "libcjson": "1.7.15", "libevent_core": "2.1.8-stable", "libevent_pthreads": "2.1.8-stable",
            "msgpack": "3.2.1", "sqlite3": "3.34.1",
            **dict.fromkeys(("lua5.4", "lua-5.4", "lua54", "lua"), "5.4.3")}))

    def test_configure_accepts_the_oldest_releases_that_we_need(self):
        result = self.configure({
            "libcjson": "1.7.15", "libevent_core": "2.1.9-beta", "libevent_pthreads": "2.1.9-beta",
            "msgpack": "3.3.0", "lua": "5.4.4", "sqlite3": "3.35.0"})
        self.assertEqual(result.returncode, 0, result)
