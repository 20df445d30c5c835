"""isoport events."""

import json
import time

import access_case
from trace_case import HOSTILE, TraceTest, only


class History(TraceTest):
    def events(self, *options):
        return json.loads(self.cli_output("events", "--json", *options))

    def test_it_starts_empty(self):
        self.assertEqual((self.cli_output("events"), self.events()), ("", []))

    def test_a_death_a_refusal_and_a_dead_letter_come_in_order_with_time_and_cause(self):
        began = time.time_ns()
        self.run_cli("spawn", self.write_lua('error("on purpose")'), "--name", "doomed")
        self.run_cli("post", "thermostt", "21")
        slow, port = self.throttled("slow")
        self.cli_output("post", "slow", '"lost"')
        self.wait_until(lambda: not self.rows("clients", name="isoport"))
        slow.request("close", port=port)
        ended, refused, dead = events = self.events()
        self.assertEqual((ended["event"], ended["isolate"]["name"], ended["reason"]),
                         ("ended", "doomed", "failed"))
        self.assertIn("on purpose", ended["cause"])
        self.assertEqual((refused["name"], refused["code"], refused["message"]),
                         ("thermostt", "not_found", 21))
        self.assertEqual([dead[key] for key in ("event", "port", "cause", "message")],
                         ["dead_letter", port, "its port was closed", "lost"])
        self.assertEqual(dead["sender"]["name"], "isoport")
        self.assertTrue(all(began < event["time_ns"] < time.time_ns() for event in events))
        self.assertEqual(self.events("--count", "2"), events[1:])
        for line, event in zip(self.cli_output("events").splitlines(), events, strict=True):
            self.assertIn(event["cause"], line)

    def test_repeats_are_counted_even_from_new_processes(self):
        for _ in range(2):
            self.flood(self.connect("script"), "absent", 1000)
        self.assertEqual([(event["name"], event["count"]) for event in self.events()], [("absent", 2000)])
        self.assertIn("2000 times", self.cli_output("events"))

    def test_the_last_thousand_are_kept_and_no_flood_pushes_out_a_failure(self):
        self.run_cli("spawn", self.write_lua('error("on purpose")'))
        client = self.connect()
        for post in [client.start_post(f"absent{number}", None) for number in range(1100)]:
            client.result(post)
        for number in range(120):
            client.request("spawn", path="/brief.lua", source="", name=f"brief{number}")
        events = self.events()
        self.assertEqual(len(events), 1000)
        self.assertIn("on purpose", events[0]["cause"])
        names = [event["name"] for event in only(events, "refused")]
        self.assertGreater(len(names), 900)
        self.assertEqual(names, [f"absent{number}" for number in range(1100 - len(names), 1100)])

    def test_other_peoples_text_stays_text(self):
        client = self.connect(HOSTILE)
        client.result(client.start_post(HOSTILE, HOSTILE))
        text = self.cli_output("events")
        self.assertEqual(text.count("\n"), 1)
        self.assert_inert(text + self.cli_output("events", "--json"))


@access_case.needs_root
class Rights(access_case.AccessTest):
    def test_a_viewer_who_is_no_administrator_sees_no_port_id_and_no_message(self):
        self.start_with(access_case.rule(access_case.ALICE, inspect=True), access_case.rule(access_case.BOB))
        (slow, port), sender = self.throttled(), self.connect()
        sender.post(port, "secret")
        slow.request("close", port=port)
        for to in (port, str(port)):
            sender.result(sender.start_post(to, "secret"))
        with self.refused("failed"):
            self.spawn(sender, f"error('no port {port}')")
        for viewer, sees in ((self.observer, True), (self.connect_as(access_case.ALICE), False)):
            events = viewer.request("events")
            self.assertEqual([event["event"] for event in events],
                             ["dead_letter", "refused", "refused", "ended"])
            self.assertEqual([str(port) in repr(event) for event in events], [sees] * 4)
            self.assertEqual("secret" in repr(events), sees)
        with self.refused("denied", "inspect"):
            self.connect_as(access_case.BOB).request("events")

    def test_denials_are_among_the_events_and_the_metrics(self):
        self.start_with(access_case.rule(access_case.ALICE))
        alice = self.connect_as(access_case.ALICE)
        alice.result(alice.start_post("pump", 1))
        alice.result(alice.start_request("status"))
        self.run_cli_as(access_case.STRANGER, "status")
        self.assertEqual([(event["code"], event["sender"]["uid"], event.get("name"))
                          for event in self.observer.request("events")],
                         [("denied", 61001, "pump"), ("denied", 61001, None), ("denied", 61003, None)])
        self.assertIn('isoport_refusals_total{code="denied"} 3\n', self.observer.request("metrics"))
