"""Modules that meet a full mailbox, block, or run for long."""

import pytest

import wire
from native_case import ProbeTest, packed
from protocol_case import ECHO, NEVER

pytestmark = pytest.mark.tsan

RELAY = """local iso = require "isoport"
iso.register("relay", iso.port(function(message) iso.send("boss", message) end))"""


class FullMailboxes(ProbeTest):
    limits = {"mailbox_size": "16KiB", "send_timeout": NEVER, "call_timeout": NEVER}

    def setUp(self):
        super().setUp()
        self.handle = self.start_probe()
        self.reader, self.sink = self.throttled("sink")

    def read(self, count):
        self.reader.request("throttle", on=False)
        return [self.reader.receive().message for _ in range(count)]

    def test_a_send_is_set_aside_and_the_isolate_waits_after_its_event(self):
        queued = self.fill(self.boss, self.sink)
        self.assertEqual(self.do("all", ["post", "sink", packed(1)], ["post", "sink", packed(2)],
                                 ["reply", 0, packed("went on")]), "went on")
        later = self.boss.start_call("probe", ["current"])
        self.wait_until(lambda: self.rows("isolates", name="probe", state="waiting", queued=1), "it to wait")
        self.assert_pending(self.boss, later)
        self.assertEqual(self.read(queued + 2)[queued:], [1, 2])
        self.boss.value(later)

    def test_one_event_sets_aside_a_bounded_amount_and_loses_none_of_it(self):
        first = 0
        for _ in range(2):
            self.reader.request("throttle", on=True)
            total, error = self.do("flood", self.sink)
            self.assertIn("mailbox_size, 16384 bytes", error)
            self.assertIn("set aside", error)
            self.assertIn(total - first, range(200, 400))
            self.assertEqual(self.read(total - first), list(range(first, total)))
            first = total

    def test_a_producer_that_yields_is_held_back_and_loses_nothing(self):
        self.do("produce", self.sink, 5000)
        self.assertEqual(self.read(5000), list(range(5000)))

    def test_a_post_with_no_time_is_refused_at_once(self):
        self.fill(self.boss, self.sink)
        with self.refused("failed", "full: "):
            self.do("post_with", "sink", None, 0, 0, 0)

    def test_a_later_refusal_is_counted_and_told_to_the_hook(self):
        self.fill(self.boss, self.sink)
        before = self.status()["refused"]
        self.do("post_with", "sink", None, 0, 1, 0)
        self.do("on_refused")
        self.assertEqual(self.status()["refused"], before + 1)
        self.do("post_with", "sink", None, 0, 1, 0)
        self.expect("refused", status="full", name="sink", port=self.sink)
        self.do("all", ["post", self.sink, None], ["post_with", "sink", None, 1, -1, 0])
        self.reader.request("close", port=self.sink)
        self.expect("refused", status="closed", name="", port=self.sink)
        self.expect_nothing()

    def test_a_call_that_is_refused_later_ends_once(self):
        self.fill(self.boss, self.sink)
        self.do("on_refused")
        ticket = self.do("call", "sink", None, wire.FOREVER)
        self.reader.request("close", port=self.sink)
        self.expect("result", ticket=ticket, status="closed", delivered=0)
        self.expect_nothing()

    def test_a_waiting_isolate_can_be_killed_and_its_post_still_arrives(self):
        queued = self.fill(self.boss, self.sink)
        self.do("post", "sink", packed("last"))
        self.control(self.boss, "kill", self.handle, priority="immediate")
        self.wait_for_death(self.handle)
        self.assertEqual(self.read(queued + 1)[-1], "last")

    def test_neither_an_exit_nor_an_error_overtakes_the_output(self):
        for ending, last in ((["exit"], {"exit": "exited"}), (["fail", "as asked"], {"exit": "failed"})):
            self.reader.request("throttle", on=True)
            handle = self.reader.request("spawn", path=str(self.module), console=self.sink,
                                         message=["all", ["print_numbers", 170], ending])
            self.assertEqual(self.rows("isolates", id=handle["id"])[0]["state"], "waiting")
            output = self.read(171 + (ending[0] == "fail"))
            self.assertEqual(output[:170], [{"print": b"%d" % line} for line in range(170)])
            self.assertEqual(output[-1], last)

    def test_printing_without_end_in_one_event_is_an_error_not_a_gap(self):
        self.reader.request("spawn", path=str(self.module), console=self.sink,
                            message=["print_numbers", 10**6])
        output = self.read(1)
        while "print" in output[-1]:
            output += self.read(1)
        self.assertEqual(output[:-1], [{"print": b"%d" % line} for line in range(len(output) - 1)])
        self.assertIn("set aside all that it may", output[-1]["error"])


class Workers(ProbeTest):
    workers = 1
    limits = {"call_timeout": NEVER}

    def test_a_module_that_will_block_gets_its_worker_replaced_at_once(self):
        self.start_probe()
        self.start_probe("other")
        gate, release = self.open_gate()
        call = self.boss.start_call("probe", ["all", ["will_block"],
                                              ["post", "other", packed(["post", "boss", None])],
                                              ["block", gate]])
        self.assertIsNone(self.next_message())
        # Without its word, a second worker would have come only with the verdict "stuck".
        self.assertNotIn("probe", self.status()["stuck"])
        self.assert_pending(self.boss, call)
        release()
        self.assertIsNone(self.boss.value(call))
        self.wait_until(lambda: self.status()["workers"] == 1, "the extra worker to retire")

    def test_the_daemon_exits_without_a_module_that_blocks_and_counts_its_post(self):
        self.daemon.stop()
        self.start_daemon(stop_timeout="200ms")
        boss, _ = self.holder("boss")
        boss.request("spawn", path=str(self.module), message=["serve", "probe"], name="probe")
        boss.post("probe", ["all", ["will_block"], ["post", "boss", None], ["block", self.open_gate()[0]]])
        boss.receive()
        self.assertEqual(self.daemon.stop(), 0)
        self.assertEqual(self.daemon.log.splitlines()[-2:], [
            "isoportd: 1 dead letter, unfinished by isolates that were still running: the daemon had to exit",
            "isoportd: stopped with 1 post unfinished, 0 calls unanswered and 0 sends refused; "
            "since the start: accepted 2, finished 1, dead letters 1"])

    def test_the_daemon_sleeps_while_a_module_blocks(self):
        self.start_probe()
        gate, release = self.open_gate()
        call = self.boss.start_call("probe", ["all", ["will_block"], ["post", "boss", None], ["block", gate]])
        self.next_message()
        self.wait_until(lambda: self.daemon.sleeps_for(0.2), "the loop to sleep")
        self.assertNotIn("probe", self.status()["stuck"])
        release()
        self.assertIsNone(self.boss.value(call))

    def test_what_a_module_sends_between_two_blocks_does_not_wait_for_it(self):
        self.start_probe()
        self.spawn(self.boss, RELAY)
        gate, release = self.open_gate()
        for to in ("boss", "relay"):
            call = self.boss.start_call("probe", ["all", ["will_block"], ["post", "boss", None],
                                                  ["block", gate], ["post", to, packed(to)], ["block", gate]])
            self.next_message()
            self.wait_until(lambda: self.daemon.sleeps_for(0.05), "the loop to sleep")
            release()
            self.assertEqual(self.next_message(), to)
            release()
            self.boss.value(call)

    def test_one_that_blocks_unannounced_is_found_stuck_and_gets_no_signal(self):
        self.start_probe()
        spinner = self.spawn(self.boss, "while true do end", wait=False)  # so that workers do get signals
        self.spawn(self.boss, ECHO)
        gate, release = self.open_gate()
        call = self.boss.start_call("probe", ["block", gate])
        self.wait_until(lambda: "probe" in self.status()["stuck"] or call in self.boss.results, "it to stick")
        self.assertEqual(self.boss.call("echo", 1), 1)
        release()
        self.assertIsNone(self.boss.value(call))
        self.control(self.boss, "kill", spinner, priority="immediate")

    def test_a_long_job_is_told_when_its_slice_is_over(self):
        result = self.run_cli("run", self.module, '["all", ["spin_for_a_slice"], ["print", "told"]]')
        self.assertEqual((result.returncode, result.lines), (0, ["told"]))

    def test_a_busy_module_dies_at_once_to_the_outside_and_can_see_that(self):
        handle, file = self.start_probe(), self.write_file("held", "")
        call = self.boss.start_call("probe", ["all", ["remove_at_end", str(file)], ["post", "boss", None],
                                              ["spin"], ["post", "boss", packed("from the grave")]])
        self.next_message()
        self.control(self.boss, "kill", handle, priority="immediate")
        self.assertEqual(self.boss.result(call).code, "closed")
        self.wait_until(lambda: not file.exists(), "its cleanup")
        self.assertEqual(self.drain(self.boss), [])

    def test_event_time_ends_a_module_even_if_it_said_that_it_would_block(self):
        self.daemon.stop()
        self.start_daemon(event_time="100ms")
        result = self.run_cli("run", self.module, '["all", ["will_block"], ["spin"]]')
        self.assertEqual(result.returncode, 1, result)
        self.assertIn("event_time", result.stderr)
