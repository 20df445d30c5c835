"""The systemd units as `make install` leaves them, judged by systemd's tools and by the real daemon."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import wire
from build_tree import BUILD, SOURCE, class_folder, output_of
from cluster_case import needs_libnats
from harness import ISOPORTD
from native_case import build_module
from nats_server import Server
from protocol_case import ECHO, ProtocolTest
from test_systemd import needs_libsystemd

FILES_AND_SOCKETS = """
    local fs, net = require "isoport.fs", require "isoport.net"
    fs.mkdir("data")
    fs.append("data/file", "1")
    fs.replace("data/file", fs.read("data/file"))
    fs.list("data")
    fs.remove("data/file")
    local server <close> = net.listen(...)
    local client <close> = net.connect(...)
"""


def settings_of(unit, key):
    return re.findall(rf"^{key}=(.*)$", unit.read_text(), re.MULTILINE)


def system_calls_in(words):
    """What a SystemCallFilter means by these names and groups."""
    groups = dict(re.findall(r"^(@\S+)\n((?: +.*\n)*)", output_of("systemd-analyze", "syscall-filter"), re.M))

    def expand(word):
        members = re.findall(r"^ +([@\w-]+)$", groups.get(word, ""), re.MULTILINE)
        return set().union(*map(expand, members)) if word in groups else {word}

    return set().union(*map(expand, words))


@needs_libsystemd
class Units(ProtocolTest):
    @classmethod
    def setUpClass(cls):
        cls.prefix = class_folder(cls)
        # Not DESTDIR, since systemd looks for the programs where the units say.
        folders = {"prefix": "", "bindir": "bin", "sysconfdir": "etc", "datadir": "share", "mandir": "man"}
        output_of("make", "-C", BUILD, "install-binPROGRAMS", "install-man", "install-service",
                  "install-sysusersDATA", "DESTDIR=",
                  *(f"{key}={cls.prefix / folder}" for key, folder in folders.items()))
        cls.service = cls.prefix / "lib/systemd/system/isoport.service"
        cls.user_service = cls.prefix / "lib/systemd/user/isoport.service"

    def verify(self, *arguments):
        return self.run_program("systemd-analyze", "verify", "--recursive-errors=no", *arguments,
                                env={"MANPATH": self.prefix / "man"})

    def commands_of(self, unit, key):
        """With what systemd would fill in, and the socket in this test's folder."""
        lines = (line.replace("%E", str(self.folder)).replace("%t", str(self.folder)).replace("$$", "$")
                 .replace("/run/isoport", str(self.folder)) for line in settings_of(unit, key))
        return [shlex.split(line) for line in lines]

    def test_systemd_finds_no_fault_in_the_units(self):
        for scope, service in (("--system", self.service), ("--user", self.user_service)):
            result = self.verify(scope, service, service.with_suffix(".socket"))
            self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def test_that_check_notices_a_misspelt_setting(self):
        shutil.copy(self.service.with_suffix(".socket"), self.folder)
        text = self.service.read_text().replace("ProtectHome", "ProtectHom")
        self.assertIn("ProtectHom", self.verify(self.write_file("isoport.service", text)).stderr)

    def test_the_exposure_is_2_0_or_less(self):
        report = output_of("systemd-analyze", "security", "--offline=true", self.service)
        self.assertLessEqual(float(re.search(r"Overall exposure level .*: ([\d.]+)", report)[1]), 2.0)

    def test_restarts_are_paced_and_never_given_up(self):
        for service in (self.service, self.user_service):
            self.assertEqual(settings_of(service, "StartLimitIntervalSec"), ["0"])
            self.assertIn(settings_of(service, "RestartSec"), (["1s"], ["2s"]))

    def test_the_files_folder_is_one_that_systemd_makes(self):
        [folder] = settings_of(self.service, "StateDirectory")
        self.assertIn(f"ISOPORT_STATE_FOLDER=/var/lib/{folder}", settings_of(self.service, "Environment"))

    def test_sysusers_makes_the_services_user(self):
        (self.folder / "etc").mkdir()
        plan = self.run_program("systemd-sysusers", "--dry-run", f"--root={self.folder}",
                                self.prefix / "lib/sysusers.d/isoport.conf").stderr
        for key in ("User", "Group"):
            self.assertIn(f"Creating {key.lower()} '{settings_of(self.service, key)[0]}'", plan)

    def assert_starts_and_reloads(self, unit):
        for command in self.commands_of(unit, "ExecStartPre"):
            output_of(*command)
        [start], [reload] = self.commands_of(unit, "ExecStart"), self.commands_of(unit, "ExecReload")
        [[listens_on]] = self.commands_of(unit.with_suffix(".socket"), "ListenStream")
        self.assertEqual(listens_on, self.socket_path)
        self.launch_daemon(*start)
        self.assertEqual(self.run_program(*reload).returncode, 0)
        broken = Path(start[-1]).parent / "conf.d/broken.json"
        broken.write_text('{"isolats": {}}')
        self.addCleanup(broken.unlink)
        result = self.run_program(*reload)
        self.assertEqual(result.returncode, 1, result)
        self.assertRegex(result.stderr, "broken.json.*isolats")

    def test_the_services_commands_start_the_daemon_and_report_a_bad_reload(self):
        self.assert_starts_and_reloads(self.service)

    def test_the_user_services_commands_do_so_with_no_configuration_yet(self):
        self.assert_starts_and_reloads(self.user_service)

    def test_the_user_service_keeps_a_configuration_that_is_there(self):
        own = self.write_file("isoport/isoport.json", "mine")
        [prepare] = self.commands_of(self.user_service, "ExecStartPre")
        output_of(*prepare)
        self.assertEqual(own.read_text(), "mine")

    def launch_traced(self, config):
        # LeakSanitizer needs to trace the process itself.
        options = self.environment.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
        return self.launch_daemon("strace", "-D", "-f", "-o", self.folder / "trace", ISOPORTD, "--config",
                                  self.write_file("isoport.json", json.dumps(config)),
                                  env={"ASAN_OPTIONS": options, "NOTIFY_SOCKET": self.folder / "nobody"})

    def end_trace(self, daemon):
        trace = self.folder / "trace"
        daemon.stop()
        self.wait_until(lambda: re.search(rf"^{daemon.pid} +\+\+\+ exited", trace.read_text(), re.MULTILINE),
                        "the end of the trace")
        return trace.read_text()

    def trace_of_work(self):
        """Every system call of a daemon that does a bit of everything."""
        daemon = self.launch_traced({
            "isolates": {"echo": {"script": self.write_lua(ECHO).name}},
            "queues": {"work": {}},
            "access": [{"user": "nobody", "inspect": True}, {"group": "daemon", "send": ["echo"]}]})
        module = build_module(self.folder / "resolver.so", SOURCE / "conf/examples/resolver.c")
        client = wire.Client(self.socket_path, transport="shm")
        self.addCleanup(client.close)
        spinner = self.spawn(client, 'print("spinning") while true do end', wait=False)
        self.cli_output("spawn", module)
        self.lua_lines(FILES_AND_SOCKETS, json.dumps(f"{self.folder}/a.sock"), "--grant", "files=data",
                       "--grant", f"listen={self.folder}/*", "--grant", f"connect={self.folder}/*")
        self.assertEqual(client.call("resolver", "127.0.0.1"), ["127.0.0.1"])
        self.assertEqual(len(client.call("echo", bytes(1 << 20))), 1 << 20)
        client.request("enqueue", name="work", message=bytes(1 << 20), key="once")
        self.cli_output("jobs", "work")
        self.cli_output("backup", "backup.db")
        self.control(client, "kill", spinner, priority="immediate")
        daemon.send_signal(signal.SIGHUP)
        client.request("reload")
        return self.end_trace(daemon)

    def test_the_sandbox_allows_the_system_calls_of_a_daemon_at_work(self):
        self.assert_allowed(self.trace_of_work(), {"memfd_create", "accept4", "getsockopt", "sendfile",
                                                   "mkdirat", "fsync", "flock", "pwrite"})

    def test_the_database_needs_no_file_outside_the_state_folder(self):
        daemon = self.launch_traced({"state": "state", "queues": {"work": {}}})
        for number in range(20):
            self.observer.request("enqueue", name="work", message=bytes(1 << 18), delay_ms=number)
        self.cli_output("jobs", "work")
        self.cli_output("backup", "backup.db")
        self.cli_output("queues")
        # The daemon's work begins when it opens its configuration. TSan makes a file in /tmp before `main`.
        _, work = self.end_trace(daemon).split('isoport.json", O_RDONLY', 1)
        created = re.findall(r'open(?:at)?\((?:AT_FDCWD, )?"(.*?)", \S*O_(?:CREAT|TMPFILE)', work)
        places = {path if Path(path).is_dir() else str(Path(path).parent)
                  for path in created if not path.startswith(self.socket_path)}
        self.assertEqual(places, {str(self.folder / "state")})

    @needs_libnats
    def test_the_sandbox_allows_joining_a_cluster(self):
        servers = [f"localhost:{Server(self, 'nats').start().port}"]
        daemon = self.launch_traced({"cluster": {"node": "a", "servers": servers, "timeout": "60s"}})
        self.wait_until(lambda: self.rows("nodes", state="up"), "the connection")
        self.assert_allowed(self.end_trace(daemon), {"connect", "shutdown"})
        for setting in ("PrivateNetwork", "IPAddressDeny"):
            self.assertEqual(settings_of(self.service, setting), [])

    def assert_allowed(self, trace, expected):
        permitted = set()
        for line in settings_of(self.service, "SystemCallFilter"):
            calls = system_calls_in(line.removeprefix("~").split())
            permitted = permitted - calls if line.startswith("~") else permitted | calls
        permitted.discard("openat2")  # RestrictSUIDSGID= makes it fail.
        made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
        # A 32-bit system has sendfile64 for sendfile, and so on.
        self.assertLessEqual(expected, {call.removesuffix("64") for call in made})
        self.assertEqual(made - permitted, set())
        # What MemoryDenyWriteExecute forbids.
        self.assertEqual(re.findall(r"mmap2?\(.*PROT_WRITE\|PROT_EXEC.*|mprotect\(.*PROT_EXEC.*", trace), [])
        # getaddrinfo asks netlink for the machine's addresses, and does without.
        families = {*settings_of(self.service, "RestrictAddressFamilies")[0].split(), "AF_NETLINK"}
        self.assertLessEqual(set(re.findall(r" socket\((\w+)", trace)), families)
