"""Access rules, held against the credentials of other users' processes."""

import time

import pytest

import wire
from access_case import ALICE, BOB, STRANGER, AccessTest, User, needs_root, rule
from protocol_case import ECHO, KIB
from wire import FOREVER, POST

pytestmark = pytest.mark.transport

LISTINGS = ("ports", "names", "isolates", "clients", "status")
SENSORS = 61100


@needs_root
class Identity(AccessTest):
    def test_a_user_whom_no_rule_matches_is_denied_disconnected_counted_and_logged(self):
        self.start_with(rule(ALICE))
        stranger = self.connect_as(STRANGER, hello=False)
        self.assert_fatal(stranger, "denied", str(STRANGER.uid))
        self.wait_for_log("denied", f"pid {stranger.pid}", f"uid {STRANGER.uid}")
        self.assertEqual(self.status()["refused"], 1)

    def test_a_group_rule_matches_the_primary_group_and_any_supplementary_one(self):
        self.start_with({"group": SENSORS, "own": ["*"]})
        self.connect_as(User(ALICE.uid, SENSORS)).open("primary")
        self.connect_as(User(ALICE.uid, groups=(*range(60000, 60300), SENSORS))).open("supplementary")
        for user in (User(ALICE.uid, groups=(SENSORS + 1,)), User(SENSORS)):
            self.assert_fatal(self.connect_as(user, hello=False), "denied")

    def test_a_user_rule_does_not_match_a_group_of_that_number(self):
        self.start_with(rule(ALICE))
        self.assert_fatal(self.connect_as(User(BOB.uid, ALICE.uid, (ALICE.uid,)), hello=False), "denied")

    def test_the_rules_that_match_add_up(self):
        self.start_with(rule(ALICE, own=["a"]), rule(BOB, admin=True), {"group": SENSORS, "own": ["b"]},
                        rule(ALICE, inspect=True))
        alice = self.connect_as(User(ALICE.uid, groups=(SENSORS,)))
        alice.open("a"), alice.open("b"), alice.request("status")
        with self.refused("denied"):
            alice.open("c")
        with self.refused("denied"):
            self.connect_as(ALICE).open("b")

    def test_the_command_line_gets_its_users_rights(self):
        self.start_with({"group": SENSORS, "send": ["echo"]})
        self.spawn(self.observer, ECHO)
        member = User(ALICE.uid, groups=(SENSORS,))
        self.assertEqual(self.run_cli_as(member, "call", "echo", "7").stdout, "7\n")
        for user, command in ((member, ("post", "other", "7")), (member, ("status",)),
                              (ALICE, ("call", "echo", "7"))):
            result = self.run_cli_as(user, *command)
            self.assertNotEqual(result.returncode, 0, result)
            self.assertIn("isoport: denied: ", result.stderr)


@needs_root
class Rights(AccessTest):
    def test_a_listings_cursor_does_not_give_a_port_id_away(self):
        self.start_with(rule(ALICE, inspect=True), message_size=KIB)
        owner, alice = self.connect(), self.connect_as(ALICE)
        ports = {owner.open() for _ in range(50)}
        cursor = alice.request("ports")["next"]
        self.assertFalse({cursor - 1, cursor, cursor + 1} & ports)

    def test_a_star_stands_for_any_run_of_characters(self):
        self.start_with(rule(ALICE, send=["plain", "readings.*", "*.log", "a*b*c", "é*"]))
        alice = self.connect_as(ALICE)
        allowed = ("plain", "readings.", "readings.a.b", ".log", "x.log.log", "abc", "abbcbc", "éa")
        denied = ("plai", "plainer", "xplain", "Plain", "readings", "readingsXa", "x.logs", "acb", "abcd",
                  "è")
        codes = {name: alice.result(alice.start_post(name, None)).code for name in allowed + denied}
        self.assertEqual(codes, {**dict.fromkeys(allowed, "not_found"), **dict.fromkeys(denied, "denied")})

    def test_send_covers_lookup_post_and_call(self):
        self.start_with(rule(ALICE, send=["echo"]), rule(BOB, own=["*"], subscribe=["*"], inspect=True))
        self.spawn(self.observer, ECHO)
        alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
        for attempt in (lambda client: client.request("lookup", name="echo"),
                        lambda client: client.post("echo", 1),
                        lambda client: client.post("echo", 1, optional=True),
                        lambda client: client.call("echo", 1)):
            attempt(alice)
            with self.refused("denied", "send", '"echo"', str(BOB.uid)):
                attempt(bob)

    def test_a_denial_does_not_tell_whether_the_name_exists(self):
        self.start_with(rule(ALICE))
        alice = self.connect_as(ALICE)
        port = alice.open()

        def errors():
            ids = [alice.start_post("secret", None), alice.start_call("secret", None),
                   alice.start_request("lookup", name="secret", wait_ms=FOREVER),
                   alice.start_request("register", name="secret", port=port),
                   alice.start_request("unregister", name="secret")]
            return [alice.result(id).error for id in ids]

        absent = errors()
        self.holder("secret")
        self.assertEqual(errors(), absent)
        self.assertEqual({error["code"] for error in absent}, {"denied"})

    def test_what_cannot_be_a_name_is_invalid_whatever_the_rules(self):
        self.start_with(rule(ALICE, send=["a*"]))
        alice = self.connect_as(ALICE)
        for name in ("", "*", "a b", "b\0", "a" * 300, wire.Raw(b"\xa1\xff")):
            with self.refused("invalid"):
                alice.post(name, None)

    def test_own_covers_registering_and_unregistering_ones_own(self):
        self.start_with(rule(ALICE, own=["sensor.*"], send=["*"]))
        alice = self.connect_as(ALICE)
        alice.open("sensor.a")
        alice.request("unregister", name="sensor.a")
        with self.refused("denied", "own", '"pump"'):
            alice.open("pump")
        self.holder("sensor.b")
        with self.refused("denied", "holder"):
            alice.request("unregister", name="sensor.b")

    def test_a_pool_needs_own_and_a_topic_needs_subscribe(self):
        self.start_with(rule(ALICE, own=["jobs"], subscribe=["news"]))
        alice = self.connect_as(ALICE)
        for name, kind, right in (("news", "single", "own"), ("news", "pool", "own"),
                                  ("jobs", "topic", "subscribe")):
            with self.refused("denied", f"right {right} ", f'"{name}"'):
                alice.request("register", name=name, port=alice.open(), kind=kind)

    def test_a_port_id_is_a_capability(self):
        self.start_with(rule(ALICE))
        (owner, port), alice = self.holder("closed.to.alice"), self.connect_as(ALICE)
        alice.post(port, "by id")
        delivery = owner.receive()
        self.assertEqual((delivery.message, delivery.sender[1:]), ("by id", [ALICE.uid, alice.pid]))
        alice.request("watch", port=port, listener=alice.open())
        owner.request("close", port=port)
        self.assertEqual(alice.receive().message["closed"], wire.port_value(port))

    def test_inspect_covers_the_listings_and_status(self):
        self.start_with(rule(ALICE, inspect=True), rule(BOB, send=["*"], own=["*"]))
        alice, bob = self.connect_as(ALICE), self.connect_as(BOB)
        for method in LISTINGS:
            alice.request(method)
            with self.refused("denied", "inspect", method):
                bob.request(method)

    def test_listings_show_only_the_ids_that_one_has_or_could_look_up(self):
        self.start_with(rule(ALICE, inspect=True, send=["open"]))
        (owner, shown), alice = self.holder("open"), self.connect_as(ALICE)
        handle, own = self.spawn(owner, ECHO), alice.open()
        hidden = [owner.open("shut"), owner.open(), self.wait_for_name("echo")]
        hidden += [wire.number_of(value) for key, value in handle.items() if key != "id"]
        self.assertEqual({row["id"] for row in alice.rows("ports")}, {shown, own, None})
        seen = repr([alice.request(method) for method in LISTINGS])
        self.assertEqual([number for number in hidden if str(number) in seen], [])

    def test_every_other_method_is_for_administrators_even_with_a_capability(self):
        self.start_with(rule(ALICE, send=["*"], own=["*"], subscribe=["*"], inspect=True))
        handle, alice = self.spawn(self.observer, ECHO), self.connect_as(ALICE)
        listener = alice.open()
        requests = [("spawn", {"path": "/a.lua", "source": ""}), ("isolate", {"id": handle["id"]}),
                    ("reload", {})]
        for method, params in requests:
            with self.refused("denied", "admin", method):
                alice.request(method, **params)
        controls = [(method, {}) for method in ("pause", "resume", "kill", "stop")]
        controls += [(method, {"listener": listener}) for method in (
            "ping", "add_exit_listener", "remove_exit_listener", "add_error_listener",
            "remove_error_listener")]
        for method, params in controls + [("set_errors_fatal", {"fatal": False})]:
            with self.refused("denied", "admin", method):
                self.control(alice, method, handle, **params)
        self.assertEqual(alice.call("echo", 1), 1)

    def test_admin_covers_everything(self):
        self.start_with(rule(ALICE, admin=True))
        alice = self.connect_as(ALICE)
        handle = self.spawn(alice, ECHO)
        self.assertEqual(alice.call("echo", 1), 1)
        _, port = self.holder("anothers")
        self.assertIn(port, [row["id"] for row in alice.rows("ports")])
        alice.request("unregister", name="anothers")
        self.control(alice, "kill", handle)
        self.wait_for_death(handle)

    def test_denials_are_all_counted_and_logged_at_a_bounded_rate(self):
        self.start_with(rule(ALICE))
        alice, start = self.connect_as(ALICE, "eager"), time.monotonic()
        alice.write(wire.frame(POST, 0, "pump", None, None) * 1000)
        with self.refused("denied"):
            alice.request("status")
        self.assertEqual([result.value for result in alice.results[0]], list(range(1, 1001)))
        self.assertEqual(self.status()["refused"], 1001)
        self.wait_for_log("denied", "eager", f"pid {alice.pid}", f"uid {ALICE.uid}", "send", '"pump"')
        self.assertLessEqual(self.daemon.log.count("\n"), 21 + 2 * (time.monotonic() - start))


@needs_root
class Reloading(AccessTest):
    def test_a_place_in_a_pool_or_a_topic_goes_with_its_right(self):
        self.start_with(rule(ALICE, own=["jobs.*"], subscribe=["news.*"]))
        alice = self.connect_as(ALICE)
        port = alice.open()
        for stem, kind in (("jobs", "pool"), ("news", "topic")):
            for name in (f"{stem}.kept", f"{stem}.lost"):
                alice.request("register", name=name, port=port, kind=kind)
        self.reload_with(rule(ALICE, own=["jobs.kept"], subscribe=["news.kept"]))
        for name in ("news.lost", "jobs.lost", "news.kept", "jobs.kept"):
            self.observer.post(name, name, optional=True)
        self.assertEqual([alice.receive().message for _ in range(2)], ["news.kept", "jobs.kept"])

    def test_new_rules_hold_at_once_for_connected_clients(self):
        self.start_with(rule(ALICE, send=["a"]))
        alice = self.connect_as(ALICE)
        self.holder("a"), self.holder("b")
        for allowed, denied in ("ab", "ba") * 5:
            self.reload_with(rule(ALICE, send=[allowed]))
            alice.post(allowed, None)
            with self.refused("denied"):
                alice.post(denied, None)

    def test_a_client_that_no_rule_matches_any_more_stays_and_can_only_wind_down(self):
        self.start_with(rule(ALICE, send=["*"], inspect=True))
        (owner, port), alice = self.holder("a"), self.connect_as(ALICE)
        own = alice.open()
        call = owner.start_call(own, None)
        delivery = alice.receive()
        self.reload_with()
        for attempt in (alice.open, lambda: alice.post("a", None), lambda: alice.post(port, None),
                        lambda: alice.request("watch", port=port, listener=own),
                        lambda: alice.request("status")):
            with self.refused("denied"):
                attempt()
        alice.reply(delivery, "finished")
        self.assertEqual(owner.value(call), "finished")
        alice.request("close", port=own)
        self.reload_with(rule(ALICE, send=["a"]))
        alice.post("a", None)

    def test_a_name_goes_with_the_right_to_own_it(self):
        self.start_with(rule(ALICE, own=["kept", "lost"]))
        alice = self.connect_as(ALICE)
        port = alice.open("kept")
        alice.request("register", name="lost", port=port)
        self.reload_with(rule(ALICE, own=["kept"]))
        self.assertEqual([row["name"] for row in self.rows("names")], ["kept"])
        self.wait_for_log('"lost"', f"pid {alice.pid}", f"uid {ALICE.uid}", "own")
        self.observer.post(port, "the port stays")
        self.assertEqual(alice.receive().message, "the port stays")

    def test_a_waiting_lookup_ends_with_the_right_to_send(self):
        self.start_with(rule(ALICE, send=["kept", "lost"]))
        alice = self.connect_as(ALICE)
        kept, lost = (alice.start_request("lookup", name=name, wait_ms=FOREVER) for name in ("kept", "lost"))
        alice.request("sync")
        self.reload_with(rule(ALICE, send=["kept"]))
        with self.refused("denied", "send", '"lost"'):
            alice.value(lost)
        port = self.observer.open("kept")
        self.assertEqual(alice.value(kept), port)

    def test_admin_comes_and_goes_with_its_freedom_from_user_memory(self):
        self.start_with(rule(ALICE), user_memory="256KiB")
        (_, port), alice = self.holder(), self.connect_as(ALICE)
        self.reload_with(rule(ALICE, admin=True), user_memory="256KiB")
        self.spawn(alice, ECHO)
        alice.post(port, bytes(300 * KIB))
        self.reload_with(rule(ALICE), user_memory="256KiB")
        with self.refused("denied", "admin"):
            self.spawn(alice, "")
        with self.refused("limit", "user_memory"):
            alice.post(port, bytes(300 * KIB))
        self.assertEqual(self.observer.call("echo", "it lives on"), "it lives on")


class LoweredMessageSize(AccessTest):
    def check_frames_within_the_old_limit_cost_only_themselves(self, client):
        port = client.open()
        call = self.observer.start_call(port, None)
        delivery = client.receive()
        self.reload_with(rule(ALICE), message_size="1KiB")
        for send in (client.post, client.call):
            with self.refused("too_large", "message_size", "1024"):
                send(port, bytes(200 * KIB))
        client.reply(delivery, bytes(200 * KIB))
        self.assertIn("message_size", self.observer.result(call).error["message"])
        client.post(port, "small")
        self.assertEqual(client.receive().message, "small")
        client.write(wire.with_length(bytes(300 * KIB))[:4])
        self.assert_fatal(client, "too_large")

    def test_a_frame_within_the_limit_told_at_hello_does_not_end_the_connection(self):
        self.start_with(message_size="256KiB")
        self.check_frames_within_the_old_limit_cost_only_themselves(self.connect())

    @needs_root
    def test_nor_does_that_of_another_user(self):
        self.start_with(rule(ALICE), message_size="256KiB")
        self.check_frames_within_the_old_limit_cost_only_themselves(self.connect_as(ALICE))
