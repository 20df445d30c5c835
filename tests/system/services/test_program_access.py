"""The rights of programs that the daemon starts, and the names of external programs."""

import os

import pytest

import wire
from access_case import ALICE, BOB, Guest, needs_root
from harness import ISOPORT
from program_case import ProgramTest, evaluator, shell


class Rights(ProgramTest):
    def code_of(self, expression):
        """The code of the error that the program gets, or None."""
        result = self.observer.call("svc", expression)
        return result.get("code") if isinstance(result, dict) else None

    def test_a_program_has_only_the_rights_of_its_entry(self):
        self.start_programs({"svc": evaluator(access={"send": ["open"], "own": ["extra.*"]})},
                            access=[{"user": os.getuid(), "admin": True}])
        self.observer.open("open")
        self.observer.open("shut")
        codes = {"client.post('open', 1)": None, "client.open('extra.one')": None,
                 "client.post('shut', 1)": "denied", "client.open('other')": "denied",
                 "client.request('status')": "denied", "client.request('reload')": "denied",
                 "client.request('spawn', path='/x.lua', source='')": "denied"}
        for _ in "before a reload", "after one":
            self.assertEqual({expression: self.code_of(expression) for expression in codes}, codes)
            self.observer.call("svc", "client.request('unregister', name='extra.one')")
            self.reload()
        self.assertEqual(self.observer.call("svc", "client.post('shut', 1)")["message"],
                         'the program svc lacks the right send for "shut"; '
                         "the key access of its entry can grant it")

    def test_a_program_may_be_held_to_some_methods(self):
        self.start_programs({"svc": evaluator(access={"call": {"lights": ["get*"]}})})
        self.observer.request("register", name="lights", port=self.observer.open(),
                              interface={"methods": {"get": {}, "set": {}}})
        self.assertIsNone(self.code_of("client.post('lights', None, method='get')"))
        self.assertIn('the program svc lacks the right call for the method "set" of "lights"',
                      self.observer.call("svc", "client.post('lights', None, method='set')")["message"])

    def test_its_access_may_allow_some_methods_only(self):
        self.write_lua("""
            local method = {handler = function() return 1 end}
            require("isoport").serve("lights", {methods = {get = method, set = method}})""", "etc/lights.lua")
        self.start_programs({"svc": evaluator(access={"call": {"lights": ["get*"]}})},
                            isolates={"lights": {"script": "lights.lua"}})
        self.assertEqual(self.observer.call("svc", "client.call('lights', None, method='get')"), 1)
        self.assertEqual(self.code_of("client.call('lights', None, method='set')"), "denied")

    def test_inspect_shows_no_arguments_and_admin_can_be_granted(self):
        self.start_programs({"svc": evaluator(access={"inspect": True}),
                             "boss": evaluator("boss", access={"admin": True})})
        self.assertNotIn("command", self.observer.call("svc", "client.request('inspect', name='boss')"))
        self.assertNotIn("/", self.observer.call("svc", "client.rows('programs')")[0]["path"])
        self.assertIn("command", self.observer.call("boss", "client.request('inspect', name='svc')"))

    @pytest.mark.tsan
    def test_the_first_connection_of_a_program_and_those_of_its_children_are_restricted(self):
        self.start_programs({"svc": {"command": [ISOPORT, "status"], "provides": [],
                                     "instances": 20, "restart": "never"},
                             "parent": shell('"$0" status; timeout 100 "$0" status; true')})
        for name, count in ("svc", 20), ("parent", 2):
            for line in self.wait_for_lines(count, name):
                self.assertIn(f"the program {name} lacks the right inspect", line)

    def test_only_the_program_can_register_its_names(self):
        self.start_programs({"svc": evaluator(access={"own": ["*"]}),
                             "idle": evaluator("idle", start="on_demand")})
        with self.refused("exists", 'the name "idle" is reserved for the configured program idle'):
            self.observer.open("idle")
        self.assertEqual(self.code_of("client.open('idle')"), "exists")

    def test_the_callee_sees_the_real_caller_and_is_asked_for_starts(self):
        self.start_programs({"svc": evaluator()})
        self.assertEqual(self.observer.call("svc", "[call.sender, client.hello['report_starts']]"),
                         [[self.observer.hello["id"], os.getuid(), os.getpid()], True])
        self.assertNotIn("report_starts", self.connect(reports=True).hello)


@needs_root
class External(ProgramTest):
    def start_billing(self, **entry):
        self.folder.chmod(0o755)
        self.start_configured(self.billing(ALICE, **entry))

    def billing(self, user, **entry):
        return {"programs": {"billing": {"external_user": user.uid, **entry}},
                "access": [{"user": BOB.uid, "own": ["*"]}]}

    def connect_as(self, user, **options):
        client = Guest(user, self.socket_path, **options)
        self.addCleanup(client.close)
        return client

    def assert_serves(self, server):
        call = self.observer.start_call("billing", 1)
        server.reply(server.receive(), 2)
        self.assertEqual(self.observer.value(call), 2)

    def test_only_its_user_can_register_and_needs_no_rule(self):
        self.start_billing(access={"send": ["ledger"]})
        self.observer.open("ledger")
        for other in self.observer, self.connect_as(BOB):
            with self.refused("exists", "reserved for the configured program billing"):
                other.open("billing")
        server = self.connect_as(ALICE)
        server.open("billing")
        server.post("ledger", 1)
        self.wait_for_program("running", "billing", pid=server.pid)
        with self.refused("denied"):
            server.open("other")

    @pytest.mark.asan
    def test_callers_wait_while_it_is_away_and_unstarted_calls_go_back(self):
        self.start_billing()
        calls = [self.observer.start_call("billing", number) for number in range(3)]
        self.wait_for_program("absent", "billing", queued=3)
        server = self.connect_as(ALICE, reports=True)
        self.assertTrue(server.hello["report_starts"])
        server.send(wire.START, 0)
        server.open("billing")
        deliveries = [server.receive() for _ in calls]
        server.send(wire.START, deliveries[1].call)
        server.close()
        self.assertEqual(self.observer.result(calls[1]).code, "closed")
        self.wait_for_program("absent", "billing", queued=2)
        server = self.connect_as(ALICE, reports=True)
        server.open("billing")
        self.assertEqual([server.receive().message for _ in range(2)], [0, 2])
        server.close()  # It has reported no start, so it may have started both.
        self.assertEqual([self.observer.result(id).code for id in calls[::2]], ["closed", "closed"])

    def test_calls_do_not_go_back_if_the_daemon_ends_the_connection(self):
        self.start_billing()
        server = self.connect_as(ALICE, reports=True)
        server.send(wire.START, 0)
        server.open("billing")
        call = self.observer.start_call("billing", 1)
        server.send(wire.START, server.receive().call, "too many")
        self.assertIn("kind 15", server.result(0).error["message"])
        self.assertEqual(self.observer.result(call).code, "closed")

    def test_stop_refuses_callers_until_start(self):
        self.start_billing()
        server = self.connect_as(ALICE)
        server.open("billing")
        self.observer.request("stop", name="billing")
        with self.refused("not_found", "the program billing is stopped"):
            self.observer.call("billing", 1)
        self.observer.request("start", name="billing")
        self.assert_serves(server)

    @pytest.mark.asan
    def test_a_reload_takes_the_name_only_from_a_user_who_loses_it(self):
        self.start_configured(self.billing(ALICE._replace(uid=0)))
        self.folder.chmod(0o755)
        server = self.connect()
        server.open("billing")
        self.reload(self.billing(ALICE._replace(uid=0), access={"inspect": True}))
        self.assert_serves(server)
        self.reload(self.billing(ALICE))
        server = self.connect_as(ALICE)
        server.open("billing")
        self.assert_serves(server)
        self.assertEqual(self.reload({})["removed"], ["billing"])
        self.assertEqual(self.rows("names"), [])

    def test_a_waiting_call_does_not_hold_up_the_daemons_stop(self):
        self.start_configured({**self.billing(ALICE), "limits": {"stop_timeout": "1h"}})
        call = self.observer.start_call("billing", 1, timeout_ms=wire.FOREVER)
        self.wait_for_program("absent", "billing", queued=1)
        self.assertEqual(self.daemon.stop(), 0)
        self.assertIn("has stopped, with the daemon", self.observer.result(call).error["message"])
