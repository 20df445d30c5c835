"""A daemon in a user namespace, to which every user that is not mapped looks like `nobody`."""

import json
import os
import shutil
import signal
import socket
from pathlib import Path

from access_case import AccessTest, User, needs_root
from build_tree import BUILD, COMPILER, SOURCE, output_of
from container_case import children_of
from harness import ISOPORT, ISOPORTD
from native_case import build_module

NOBODY = 65534
MAPPED, UNMAPPED = 61001, 61002
RULES_FOR_NOBODY = ({"user": NOBODY, "admin": True}, {"group": NOBODY, "admin": True})
SO_PEERPIDFD = 77


def kernel_gives_peer_pidfds():
    one, other = socket.socketpair()
    with one, other:
        try:
            os.close(one.getsockopt(socket.SOL_SOCKET, SO_PEERPIDFD))
        except OSError:
            return False
    return True


def as_user(uid, gid):
    return ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]


@needs_root
class UserNamespace(AccessTest):
    def setUp(self):
        super().setUp()
        if self.run_program("unshare", "--user", "--pid", "--fork", "--mount-proc", "true").returncode:
            self.skipTest("no user namespaces")
        self.folder.chmod(0o777)
        for program in (ISOPORT, ISOPORTD):
            os.chmod(shutil.copy(program, self.folder), 0o755)

    def make_namespace(self, *ids, own_pids=False):
        """Gives a wrapper that enters a namespace in which root and these ids keep their numbers."""
        more = ["--pid", "--fork", "--kill-child", "--mount-proc"] if own_pids else []
        holder = self.start_program("unshare", "--user", *more, "sh", "-c", "echo made; exec cat")
        holder.wait_for_output("made")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text("".join(f"{id} {id} 1\n" for id in (0, *ids)))
        if own_pids:
            return ["nsenter", "--target", children_of(holder.pid)[0], "--user", "--pid", "--mount",
                    f"--wd={self.folder}"]
        return ["nsenter", "--target", holder.pid, "--user"]

    def start_in(self, wrapper, *rules):
        self.write_config(rules, {"memory": self.memory_limit})
        process = self.start_program(*wrapper, "./isoportd", "--config", "isoport.json")
        self.addCleanup(self.stop_daemon_of, process)
        self.wait_until(lambda: self.status_as([]).returncode != 3, "the daemon to listen")

    def stop_daemon_of(self, process):
        """To enter a PID namespace nsenter forks, and that namespace cannot end until its child is reaped."""
        self.assertIsNone(process.returncode, process)
        [daemon] = children_of(process.pid) or [process.pid]
        os.kill(daemon, signal.SIGTERM)
        self.assertEqual(process.wait(), 0, process)

    def status_as(self, wrapper):
        return self.run_program(*wrapper, "./isoport", "status")

    def assert_denied(self, user, *words):
        self.assert_fatal(self.connect_as(user, hello=False), "denied", *words)

    def test_on_the_host_nobody_is_a_user_like_any_other(self):
        if Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2 ** 32 - 1)]:
            self.skipTest("the tests themselves run in a user namespace")
        self.start_with(*RULES_FOR_NOBODY)
        for user in (User(NOBODY), User(MAPPED, NOBODY), User(MAPPED, MAPPED, (NOBODY,))):
            self.assertIn("pid", self.connect_as(user).request("status"))

    def test_an_unmapped_user_matches_no_rule_even_through_a_mapped_group(self):
        self.start_in(self.make_namespace(MAPPED), *RULES_FOR_NOBODY, {"group": MAPPED, "admin": True})
        self.assert_denied(User(UNMAPPED, UNMAPPED), "does not map")
        self.assert_denied(User(UNMAPPED, MAPPED), "does not map")
        self.assertIn("pid", self.connect_as(User(MAPPED, MAPPED)).request("status"))

    def test_an_unmapped_group_matches_no_rule(self):
        self.start_in(self.make_namespace(MAPPED, MAPPED + 10, NOBODY), *RULES_FOR_NOBODY,
                      {"group": MAPPED + 10, "admin": True})
        self.assert_denied(User(MAPPED, UNMAPPED), "no access rule")
        self.assert_denied(User(MAPPED, MAPPED, (UNMAPPED,)), "no access rule")
        member = self.connect_as(User(MAPPED, UNMAPPED, (UNMAPPED, MAPPED + 10)))
        self.assertIn("pid", member.request("status"))

    def test_a_callee_is_not_given_an_unmapped_group(self):
        self.start_in(self.make_namespace(MAPPED, MAPPED + 10), {"user": MAPPED, "send": ["desk"]})
        desk = self.connect_as(User(0, 0))
        desk.open("desk")
        self.connect_as(User(MAPPED, UNMAPPED, (UNMAPPED, MAPPED + 10))).start_call("desk", 1)
        self.assertEqual(desk.request("caller", call=desk.receive().call),
                         {"uid": MAPPED, "gid": None, "groups": [MAPPED + 10]})

    def test_in_c_an_unmapped_group_is_minus_one_and_not_roots(self):
        self.start_in(self.make_namespace(MAPPED), {"user": MAPPED, "send": ["lights"]})
        root, caller = self.connect_as(User(0, 0)), self.connect_as(User(MAPPED, UNMAPPED))
        examples, library = SOURCE / "conf/examples/lights", next(BUILD.rglob(".libs/libisoport.so"))
        flags = output_of("sh", "-c", "pkg-config --cflags msgpack-c || pkg-config --cflags msgpack").split()
        expected = {"uid": MAPPED, "gid": -1, "groups": []}

        module = build_module(self.folder / "lights.so", examples / "lights_module.c", *flags)
        root.request("spawn", path=str(module))
        self.assertEqual(caller.call("lights", None, method="whoami"), expected)
        root.request("unregister", name="lights")

        output_of(*COMPILER, f"-I{SOURCE}/client/lib", f"-I{SOURCE}/proto", *flags,
                  "-o", self.folder / "lights", examples / "lights_program.c", library)
        self.start_program("./lights", env={"LD_LIBRARY_PATH": library.parent})
        root.request("lookup", name="lights", wait_ms=-1)
        self.assertEqual(caller.call("lights", None, method="whoami"), expected)

    def test_a_daemon_with_no_map_takes_no_stranger_for_its_own_user(self):
        self.start_in(["unshare", "--user"])
        self.assert_denied(User(UNMAPPED), "does not map")

    def assert_only_the_real_nobody_administers(self, enter):
        self.start_in([*enter, *as_user(NOBODY, NOBODY)])
        self.assertIn("pid", json.loads(self.status_as([*enter, *as_user(NOBODY, NOBODY)]).stdout))
        stranger = as_user(UNMAPPED, UNMAPPED)
        strangers = [stranger, [*stranger, "unshare", f"--map-user={NOBODY}"]]
        if "--pid" in enter:  # One that shares the daemon's pids, but not its users.
            strangers.append([*enter[:3], "--pid", *stranger])
        for wrapper in strangers:
            self.assertRegex(self.status_as(wrapper).stderr, "denied: .* does not map")

    def test_a_container_that_runs_as_nobody_admits_its_own_processes_only(self):
        self.assert_only_the_real_nobody_administers(self.make_namespace(NOBODY, own_pids=True))

    def test_so_does_one_that_shares_the_hosts_pids(self):
        if not kernel_gives_peer_pidfds():
            self.skipTest("this needs Linux 6.5")
        self.assert_only_the_real_nobody_administers(self.make_namespace(NOBODY))

    def test_in_a_container_the_rules_for_nobody_hold_for_the_real_one(self):
        enter = self.make_namespace(MAPPED, NOBODY, own_pids=True)
        self.start_in(enter, *RULES_FOR_NOBODY)
        for uid, gid in ((NOBODY, MAPPED), (MAPPED, NOBODY)):
            self.assertEqual(self.status_as([*enter, *as_user(uid, gid)]).returncode, 0)
        self.assert_denied(User(UNMAPPED), "does not map")
