"""A kill with descendants ends a whole tree, or one branch of it."""

import pytest

from access_case import ALICE, AccessTest, needs_root, rule
from cli_case import CommandTest
from trace_case import TraceTest

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

# root has the children a and b. a has a1, which exits after it has spawned a2. b has b1. None is linked.
FAMILY = """
    local iso = require "isoport"
    local children = {root = {"a", "b"}, a = {"a1"}, a1 = {"a2"}, b = {"b1"}}
    local function live(name)
      for _, child in ipairs(children[name] or {}) do iso.spawn(live, child, {name = child}) end
      if name ~= "a1" then iso.port(function() iso.exit() end) end
    end
    local _, snapshot = ...
    iso.on_reload(function() return true end)
    iso.register("root", iso.port(function() iso.exit() end))
    if not snapshot then live("root") end
"""

# Each isolate spawns two more and exits. At the limit isolates it tries until it has spawned one.
SWARM = """
    local iso = require "isoport"
    local function multiply()
      while not pcall(iso.spawn, multiply, nil, {name = "swarm"}) do iso.sleep(1) end
      pcall(iso.spawn, multiply, nil, {name = "swarm"})
    end
    multiply()
"""


class Descendants(CommandTest):
    def names(self):
        return sorted(row["name"] for row in self.rows("isolates"))

    def start_family(self):
        self.spawn_lua('require("isoport").port()', "--name", "other")
        root = self.spawn_lua(FAMILY, "--name", "root")
        self.wait_until(lambda: self.names() == ["a", "a2", "b", "b1", "other", "root"])
        return root

    def test_a_plain_kill_leaves_the_descendants(self):
        self.cli_output("kill", self.start_family())
        self.assertEqual(self.names(), ["a", "a2", "b", "b1", "other"])

    def test_the_whole_tree_ends_and_no_other(self):
        self.start_family()
        self.assertEqual(self.cli_output("kill", "root", "--descendants"), "")
        self.assertEqual(self.names(), ["other"])

    def test_a_branch_ends_even_below_an_isolate_that_has_exited(self):
        self.start_family()
        self.cli_output("kill", "a", "--descendants")
        self.assertEqual(self.names(), ["b", "b1", "other", "root"])
        self.cli_output("kill", "b1", "--descendants")
        self.assertEqual(self.names(), ["b", "other", "root"])

    def test_descendants_from_before_a_live_reload_end_too(self):
        self.start_family()
        self.cli_output("kill", self.cli_output("reload", "root").strip(), "--descendants")
        self.assertEqual(self.names(), ["other"])

    def test_the_id_or_the_name_of_a_root_that_has_exited_stands_for_what_it_left(self):
        for by_name in (False, True):
            with self.subTest(by_name):
                root = self.start_family()
                self.cli_output("post", "root", "null")
                self.wait_until(lambda: "root" not in self.names())
                target = "root" if by_name else root
                self.cli_output("kill", target, "--descendants")
                self.assertEqual(self.names(), ["other"])
                self.assert_error(self.run_cli("kill", target, "--descendants"), 1, "not_found", str(target),
                                  "isoport isolates")
                self.cli_output("kill", "other")

    def test_a_name_that_children_share_with_their_root_stands_for_the_tree(self):
        source = """
            local iso = require "isoport"
            for _, name in ipairs {"same", "same", "child"} do
              iso.spawn(function() iso.port() end, nil, {name = name})
            end
            if ... then iso.port() end
        """
        for root_stays in ("true", "false"):
            with self.subTest(root_stays):
                self.spawn_lua(source, root_stays, "--name", "same")
                other = self.spawn_lua('require("isoport").port()', "--name", "same")
                self.assert_error(self.run_cli("kill", "same", "--descendants"), 1, "invalid", "several")
                self.cli_output("kill", other)
                self.cli_output("kill", "same", "--descendants")
                self.assertEqual(self.names(), [])

    def test_a_tree_that_keeps_spawning_does_not_escape(self):
        self.start_daemon(workers=4, isolates=200)
        root = self.spawn_lua(SWARM)
        self.wait_until(lambda: any(row["id"] > root + 500 for row in self.rows("isolates")))
        self.cli_output("kill", root, "--descendants")
        self.assertEqual(self.status()["isolates"], 0)

    def test_a_deep_chain_ends(self):
        root = self.spawn_lua("""
            local iso = require "isoport"
            local function extend(left)
              iso.port()
              if left > 0 then iso.spawn(extend, left - 1) end
            end
            extend(1499)
        """)
        self.wait_until(lambda: self.status()["isolates"] == 1500)
        self.cli_output("kill", root, "--descendants")
        self.assertEqual(self.status()["isolates"], 0)

    def test_a_handle_needs_its_capability(self):
        handle = self.observer.request("isolate", id=self.start_family())
        for capability, left in (("pause_capability", 6), ("terminate_capability", 1)):
            self.observer.request("kill", isolate=handle["control_port"], capability=handle[capability],
                                  descendants=True)
            self.assertEqual(len(self.names()), left)

    def test_params_that_do_not_go_together_are_refused(self):
        root = self.start_family()
        port = self.observer.request("isolate", id=root)["control_port"]
        for params, words in (({}, "needs the param isolate"), ({"id": root}, "needs the param isolate"),
                              ({"descendants": True}, "needs the param isolate"),
                              ({"descendants": True, "isolate": port, "id": root}, "in its place"),
                              ({"descendants": True, "id": root, "name": "root"}, "either"),
                              ({"descendants": True, "id": root, "priority": "before_next_event"},
                               "must be immediate")):
            with self.subTest(params), self.refused("invalid", words):
                self.observer.request("kill", **params)
        self.assertEqual(len(self.names()), 6)


@needs_root
class Access(AccessTest):
    def test_only_an_administrator_may_kill_a_tree(self):
        self.start_with(rule(ALICE, inspect=True, send=["*"]))
        root = self.spawn_lua('require("isoport").port()')
        with self.refused("denied"):
            self.connect_as(ALICE).request("kill", id=root, descendants=True)
        self.assertEqual(self.status()["isolates"], 1)


class WithoutMemory(TraceTest):
    def test_neither_kill_opens_a_port_so_both_work_when_the_reserve_is_used_up(self):
        for options in ((), ("--descendants",)):
            isolate = self.spawn_lua('require("isoport").port()')
            trace = self.start_following("trace", "--json")
            self.cli_output("kill", isolate, *options)
            self.assertEqual(self.rows("isolates", id=isolate), [])
            self.assertEqual([event["event"] for event in self.traced(trace)], ["ended", "closed"])
