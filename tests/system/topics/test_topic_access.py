"""Patterns and retained values under access rules and quotas."""

import pytest

from access_case import ALICE, BOB, needs_root, rule
from topic_case import TopicTest


@needs_root
class Rights(TopicTest):
    def test_a_narrow_right_sees_nothing_more_through_a_star(self):
        self.start_with(rule(ALICE, subscribe=["public.*"]), mailbox_size="16KiB")
        sender, alice = self.connect(), self.connect_as(ALICE)
        secrets = [(f"private.{number}", bytes(100)) for number in range(5000)]
        self.retain_all(sender, [*secrets, ("public.a", 1), ("secret", 2)])
        self.subscribe(alice, "*", report_misses=True)
        alice.request("throttle", on=True)
        self.retain_all(sender, [*secrets, ("public.a", 3), ("publicity", 4)])
        alice.request("throttle", on=False)
        self.assertEqual(self.take(alice, 1), [("public.a", 1, "retained")])
        self.assertEqual(alice.receive().info, {"name": "public.a"})
        self.assert_nothing_more(alice)
        page = alice.request("retained", name="*")
        self.assertEqual(([row["name"] for row in page["rows"]], page["next"]), (["public.a"], None))

    def test_a_page_never_ends_at_a_name_that_the_reader_may_not_see(self):
        self.start_with(rule(ALICE, subscribe=["a", "z"]))
        self.retain_all(self.connect(), [("a", 1), *((f"m.{number}", 0) for number in range(5000)), ("z", 2)])
        alice = self.connect_as(ALICE)
        self.assertEqual(alice.request("retained", name="*")["next"], "a")
        self.assertEqual(self.retained(alice, "*"), {"a": 1, "z": 2})

    def test_inspect_points_only_to_a_value_that_the_user_may_read_and_counts_no_denial(self):
        self.start_with(rule(ALICE, inspect=True, subscribe=["public"]))
        self.retain_all(self.connect(), [("public", 1), ("secret", 2)])
        self.assertIn("isoport retained", self.run_cli_as(ALICE, "inspect", "public").stderr)
        self.assertNotIn("retained", self.run_cli_as(ALICE, "inspect", "secret").stderr)
        self.assertEqual(self.status()["refused"], 0)

    def test_a_pattern_outside_the_right_is_denied(self):
        self.start_with(rule(ALICE, subscribe=["public.*.log"], send=["*"], own=["*"]))
        alice = self.connect_as(ALICE)
        for pattern in ("secret.*", "*.key", "secret"):
            with self.refused("denied", "subscribe", pattern):
                self.subscribe(alice, pattern)
            with self.refused("denied", "subscribe", pattern):
                alice.request("retained", name=pattern)
        self.subscribe(alice, "*.a.*")

    @pytest.mark.tsan
    def test_a_reload_narrows_and_widens_a_pattern_at_once(self):
        self.start_with(rule(ALICE, subscribe=["a.*"]))
        sender, alice = self.connect(), self.connect_as(ALICE)
        self.subscribe(alice, "*")
        for number, rights in enumerate((["b.*"], [], ["a.*", "b.*"])):
            self.reload_with(rule(ALICE, subscribe=rights))
            for name in ("a.1", "b.1"):
                sender.post(name, number, publish=True)
        self.assertEqual(self.take(alice, 3), [("b.1", 0), ("a.1", 2), ("b.1", 2)])
        self.reload_with()
        sender.post("a.1", 3, publish=True)
        alice.request("sync")
        self.assertEqual(list(alice.deliveries), [])

    def test_a_reload_also_cuts_off_a_snapshot_and_the_posts_behind_it(self):
        self.start_with(rule(ALICE, subscribe=["*"]), mailbox_size="16KiB")
        sender, alice = self.connect(), self.connect_as(ALICE)
        self.retain_all(sender, [(f"a.{number:04}", number) for number in range(1000)])
        alice.request("throttle", on=True)
        self.subscribe(alice, "*")
        self.retain_all(sender, [("a.0999", "secret"), ("b", "last")])
        queued = self.rows("clients", id=alice.hello["id"])[0]["queued"]
        self.reload_with(rule(ALICE, subscribe=["b"]), mailbox_size="16KiB")
        alice.request("throttle", on=False)
        self.assertEqual([each[1] for each in self.take(alice, queued + 1)], [*range(queued), "last"])

    def test_publishing_retaining_and_clearing_need_send(self):
        self.start_with(rule(ALICE, send=["mine.*", "blind.*"], subscribe=["mine.*", "theirs.*"]))
        sender, alice = self.connect(), self.connect_as(ALICE)
        self.retain_all(sender, [("theirs.1", 1), ("hidden.1", 2), ("blind.1", 3)])
        alice.post("mine.1", 4, retain=True)
        for option in ("publish", "retain", "optional"):
            with self.refused("denied", "send", "theirs.1"):
                alice.post("theirs.1", 5, **{option: True})
        with self.refused("denied", "send", "theirs.*"):
            alice.request("retained", name="theirs.*", clear=True)
        page = alice.request("retained", name="*", clear=True)
        self.assertEqual(([row["name"] for row in page["rows"]], page["cleared"], page["denied"]),
                         (["mine.1"], 2, 1))
        self.assertEqual(self.retained(sender, "*"), {"hidden.1": 2, "theirs.1": 1})


@needs_root
class Quotas(TopicTest):
    def test_patterns_count_against_user_memory(self):
        self.start_with(rule(ALICE, subscribe=["*"]), user_memory="1MiB")
        alice = self.connect_as(ALICE)
        port = alice.open()
        with self.refused("limit", "user_memory"):
            for number in range(30):
                alice.request("register", name=f"{number}.{'x' * 240}*", port=port, kind="topic")
        alice.request("close", port=port)
        self.subscribe(alice, "x" * 240 + "*")

    def test_a_user_has_only_so_many_of_the_stars_that_slow_every_publish(self):
        self.start_with(rule(ALICE, subscribe=["*"]), rule(BOB, subscribe=["*"]))
        alice, other = self.connect_as(ALICE), self.connect_as(ALICE)
        port = self.subscribe(alice, *(f"*.{number}." + "*a" * 100 for number in range(10)))
        with self.refused("limit", f"uid {ALICE.uid}", "1000 different stars", "fewer patterns"):
            self.subscribe(other, "*.x.*.y")
        self.assertEqual(self.rows("names", name="*.x.*.y"), [])
        self.subscribe(other, "site.*", "*.x", "site.*.x", "*x*", "*.1.*b")
        self.subscribe(self.connect_as(BOB), "*.b.*.y")
        self.subscriber("*.c.*.y")
        alice.request("close", port=port)
        self.subscribe(other, "*.x.*.y")

    def test_values_count_against_their_user_until_they_are_replaced_or_cleared(self):
        self.start_with(rule(ALICE, send=["*"]), rule(BOB, send=["*"]), user_memory="1MiB")
        value, alice = bytes(100_000), self.connect_as(ALICE)
        for number in range(5):
            alice.post(f"a.{number}", value, retain=True)
        self.disconnect(alice)
        alice, everything = self.connect_as(ALICE), self.subscriber("b.*")
        with self.refused("limit", f"uid {ALICE.uid}", "user_memory", "clear some"):
            alice.post("b.1", value, retain=True)
        self.assert_nothing_more(everything)
        alice.post("a.0", value, retain=True)
        self.connect_as(BOB).post("a.0", value, retain=True)
        alice.post("b.1", value, retain=True)
        alice.request("retained", name="a.1", clear=True)
        alice.post("b.2", value, retain=True)

    def test_a_snapshot_larger_than_the_quota_is_paced(self):
        self.start_with(rule(ALICE, subscribe=["*"]), user_memory="256KiB")
        values = [(f"a.{number:03}", bytes(10_000)) for number in range(40)]
        self.retain_all(self.connect(), values)
        alice = self.connect_as(ALICE)
        self.subscribe(alice, "*")
        self.assertEqual(self.take(alice, len(values)), [(*each, "retained") for each in values])

    def test_a_snapshot_goes_on_when_the_posts_behind_it_have_filled_the_quota(self):
        self.start_with(rule(ALICE, subscribe=["*"]), user_memory="1MiB", mailbox_size="512KiB")
        sender, alice = self.connect(), self.connect_as(ALICE)
        values = [("a", bytes(140_000)), ("b", bytes(200_000)), ("c", 0)]
        self.retain_all(sender, values)
        alice.request("throttle", on=True)
        self.subscribe(alice, "*")
        for _ in range(35):
            sender.post("live", bytes(10_000), publish=True)
        alice.request("throttle", on=False)
        self.assertEqual(self.take(alice, 3), [(*each, "retained") for each in values])
        self.assertEqual(self.take(alice, 35), [("live", bytes(10_000))] * 35)

    def test_pages_of_values_fit_a_small_quota(self):
        self.start_with(rule(ALICE, subscribe=["*"], send=["*"]), user_memory="256KiB")
        sender, alice = self.connect(), self.connect_as(ALICE)
        values = {f"a.{number:03}": bytes(10_000) for number in range(40)}
        self.retain_all(sender, [*values.items(), ("large", bytes(200_000))])
        self.assertEqual(self.retained(alice, "a.*"), values)
        with self.refused("limit", '"large"', "user_memory"):
            self.retained(alice, "*")
        self.assertEqual(self.retained(alice, "*", clear=True), values)
        self.assertEqual(self.retained(sender, "*"), {})

    def test_a_value_that_the_quota_could_never_hold_is_reported_as_missed(self):
        self.start_with(rule(ALICE, subscribe=["*"]), user_memory="256KiB")
        self.retain_all(self.connect(), [("a", bytes(200_000)), ("b", 1)])
        alice = self.connect_as(ALICE)
        self.subscribe(alice, "*", report_misses=True)
        self.assertEqual(self.take(alice, 1), [("b", 1, "retained")])
        self.assertEqual(alice.receive().info, {"name": "*", "missed": 1})
