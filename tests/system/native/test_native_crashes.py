"""What the log and the core say when a module crashes the daemon."""

import fcntl
import os
import platform
import re
import resource
import shutil
import signal
import unittest
from pathlib import Path

import harness
import pytest
from build_tree import class_folder
from native_case import MODULES, build_module

TRAP = signal.SIGILL if re.fullmatch(r"x86_64|i.86", platform.machine()) else signal.SIGTRAP
CORE_PATTERN = Path("/proc/sys/kernel/core_pattern").read_text()
CORES_GO_TO_THE_WORKING_FOLDER = (CORE_PATTERN.startswith("core") and "/" not in CORE_PATTERN and
                                  resource.getrlimit(resource.RLIMIT_CORE)[1] == resource.RLIM_INFINITY)
without_sanitizer = unittest.skipIf(harness.SANITIZED, "a sanitizer ends the daemon in its own way")


class CrashTest(harness.SystemTest):
    @classmethod
    def setUpClass(cls):
        folder = class_folder(cls)
        words = ["-g", "-D_GNU_SOURCE", "-pthread", "-fno-sanitize=all", MODULES / "crasher.c"]
        cls.module = build_module(folder / "crasher.so", *words)
        cls.early_module = build_module(folder / "early.so", "-DIN_CONSTRUCTOR", *words)

    def start_doomed_daemon(self, core_size=0, **options):
        daemon = self.launch_daemon(harness.ISOPORTD, **options)
        daemon.killed = True
        resource.prlimit(daemon.pid, resource.RLIMIT_CORE, (core_size, core_size))
        return daemon

    def spawn(self, argument, module=None):
        path = str(module or self.module)
        return self.observer.request("spawn", path=path, message=argument, name="culprit")["id"]

    def crash(self, place, manner="null"):
        """Returns the isolate's id, or for a constructor a pattern for it."""
        if place == "constructor":
            self.run_cli("spawn", self.early_module, "--name", "culprit")
            return r"\d+"
        isolate = self.spawn(f"{place} {manner}")
        self.run_cli("post", "crasher", "0")
        return isolate

    def line(self, isolate, number, activity="a handler", module=None):
        return (rf"isoportd: isolate {isolate} \(culprit\) crashed the daemon with {number.name}, "
                rf"in {activity} of the module {re.escape(str(module or self.module))}")


@without_sanitizer
class TheLog(CrashTest):
    def test_each_signal_is_named_and_ends_the_daemon(self):
        for manner, number in [("null", signal.SIGSEGV), ("bus", signal.SIGBUS), ("instruction", TRAP),
                               ("arithmetic", signal.SIGFPE), ("abort", signal.SIGABRT),
                               ("overflow", signal.SIGSEGV)]:
            with self.subTest(manner):
                daemon = self.start_doomed_daemon()
                isolate = self.crash("handler", manner)
                self.assertEqual(daemon.wait(), -number)
                self.assertRegex(daemon.log, rf"\A{self.line(isolate, number)}\n\Z")

    def test_each_place_is_named(self):
        for place, activity, module in [("constructor", "a constructor", self.early_module),
                                        ("cleanup", "the cleanup function", self.module),
                                        ("destructor", "a destructor", self.module)]:
            with self.subTest(place):
                daemon = self.start_doomed_daemon()
                isolate = self.crash(place)
                self.assertEqual(daemon.wait(), -signal.SIGSEGV)
                self.assertRegex(daemon.log, rf"\A{self.line(isolate, signal.SIGSEGV, activity, module)}\n\Z")

    def test_no_isolate_is_blamed_for_a_modules_thread(self):
        daemon = self.start_doomed_daemon()
        self.crash("thread")
        self.assertEqual(daemon.wait(), -signal.SIGSEGV)
        self.assertRegex(daemon.log, r"\Aisoportd: the daemon crashed with SIGSEGV outside .*\n\Z")

    def test_no_isolate_is_blamed_for_another_process(self):
        daemon = self.start_doomed_daemon()
        self.crash("child")
        self.wait_until(lambda: not self.rows("isolates"), "the module to outlive its child")
        self.assertEqual(daemon.stop(signal.SIGABRT), -signal.SIGABRT)
        self.assertEqual(daemon.log, "isoportd: the daemon ends, since another process has sent it SIGABRT\n")

    def test_an_odd_path_stays_on_one_line_and_a_changed_file_is_mentioned(self):
        daemon = self.start_doomed_daemon()
        module = Path(shutil.copy(self.module, self.folder / "é\n\x1b.so"))
        self.spawn("handler null", module)
        module.write_bytes(b"a later build")
        self.run_cli("post", "crasher", "0")
        daemon.wait()
        self.assertRegex(daemon.log, r"\A.*/é\?\?\.so; the file has changed since it was loaded.*\n\Z")

    def crash_with_a_full_log(self):
        """Returns the daemon, the reading end of its log, and the isolate's id."""
        reading, writing = os.pipe()
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
        daemon = self.start_doomed_daemon(stderr=writing)
        os.close(writing)
        log = self.enterContext(open(reading))
        isolate = self.spawn("handler null")
        self.observer.post("crasher", 100)
        return daemon, log, isolate

    def test_the_queued_lines_come_first_and_once_each(self):
        daemon, log, isolate = self.crash_with_a_full_log()
        daemon.wait_for_output("printed")
        *printed, last = log.read().splitlines()
        numbers = [int(re.search(r"line (\d+) 0{1000}$", line)[1]) for line in printed]
        self.assertEqual(numbers, list(range(100)))
        self.assertRegex(last, rf"\A{self.line(isolate, signal.SIGSEGV)}\Z")
        self.assertEqual(daemon.wait(), -signal.SIGSEGV)

    def test_a_log_that_nobody_reads_does_not_keep_the_daemon_alive(self):
        daemon, _, _ = self.crash_with_a_full_log()
        self.assertEqual(daemon.wait(), -signal.SIGSEGV)

    def test_the_journal_gets_the_line_as_an_error(self):
        journal = self.enterContext(open(self.folder / "journal", "w"))
        status = os.fstat(journal.fileno())
        daemon = self.start_doomed_daemon(stderr=journal,
                                          env={"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"})
        isolate = self.crash("handler")
        daemon.wait()
        self.assertRegex((self.folder / "journal").read_text(), rf"\A<3>isolate {isolate} .*\n\Z")


@without_sanitizer
@unittest.skipUnless(shutil.which("gdb"), "needs gdb")
@unittest.skipUnless(CORES_GO_TO_THE_WORKING_FOLDER, "this machine makes no cores, or keeps them elsewhere")
class TheCore(CrashTest):
    def test_gdb_finds_the_modules_functions_and_lines(self):
        for place, caller in ("handler", "handle"), ("constructor", "construct"), ("thread", "run_thread"):
            with self.subTest(place):
                daemon = self.start_doomed_daemon(core_size=resource.RLIM_INFINITY)
                self.crash(place)
                self.assertEqual(daemon.wait(), -signal.SIGSEGV)
                [core] = self.folder.glob("core*")
                gdb = self.run_program("gdb", "-nx", "-batch", "-ex", "backtrace", harness.ISOPORTD, core,
                                       env={"DEBUGINFOD_URLS": None})
                core.unlink()
                self.assertRegex(gdb.stdout, r"(?m)^#0 .*crash_now \(\) at .*crasher\.c:\d+$")
                self.assertRegex(gdb.stdout, rf"(?m)^#\d .* in {caller} \(.*crasher\.c:\d+$")


@pytest.mark.asan
@pytest.mark.tsan
@unittest.skipUnless(harness.SANITIZED, "needs a daemon that was built with a sanitizer")
class UnderASanitizer(CrashTest):
    def _assert_no_sanitizer_report(self, process):
        if not isinstance(process, harness.Daemon):
            super()._assert_no_sanitizer_report(process)

    def test_its_report_follows_the_line(self):
        for name in "ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS":
            self.environment[name] += ":log_path=stderr"
        daemon = self.start_doomed_daemon()
        isolate = self.crash("handler")
        self.assertNotEqual(daemon.wait(), 0)
        self.assertRegex(daemon.log, rf"(?s)\A{self.line(isolate, signal.SIGSEGV)}\n.*"
                                     r"ERROR: \w+Sanitizer: SEGV on unknown address 0x0+ .*#0 [^\n]*crash")
