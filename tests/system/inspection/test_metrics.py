"""isoport metrics."""

import shutil
import unittest

from harness import ISOPORTD
from trace_case import TraceTest


class Metrics(TraceTest):
    def metrics(self):
        samples = (line.rpartition(" ") for line in self.cli_output("metrics").splitlines() if line[0] != "#")
        return {name.removeprefix("isoport_"): float(number) for name, _, number in samples}

    def assert_metrics(self, **wanted):
        metrics = self.metrics()
        self.assertEqual({name: metrics[name] for name in wanted}, wanted)

    @unittest.skipUnless(shutil.which("promtool"), "promtool is not installed")
    def test_promtool_accepts_them_whatever_an_isolate_is_called(self):
        self.write_service()
        self.start_with({'a"b\\n\u00e9}': {"script": "svc.lua", "provides": ["svc"]}}).call("svc", 1)
        text = self.cli_output("metrics")
        self.assertIn('isoport_isolate_instances{isolate="a\\"b\\\\n\u00e9}"} 1\n', text)
        result = self.run_program("promtool", "check", "metrics", input=text)
        self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def test_messages_are_counted_as_they_are_accepted_refused_queued_and_lost(self):
        (slow, port), sender = self.throttled(), self.connect()
        for _ in range(3):
            sender.post(port, "four")
        sender.result(sender.start_post("absent", 1))
        self.assert_metrics(messages_total=3, message_bytes_total=15, queued_messages=3, dead_letters_total=0)
        slow.request("close", port=port)
        sender.result(sender.start_post(port, 1))
        self.assert_metrics(messages_total=3, queued_messages=0, dead_letters_total=3,
                            **{'refusals_total{code="not_found"}': 1, 'refusals_total{code="closed"}': 1})

    def test_a_post_that_enters_no_mailbox_is_not_counted_as_queued(self):
        client = self.connect()
        client.request("queue_create", name="jobs")
        client.post("jobs", 1)
        client.post("unheard", 1, publish=True)
        self.assert_metrics(messages_total=2, queued_messages=0)

    def test_queue_depth_follows_messages_through_topics_pools_and_restarts(self):
        client = self.start_service()
        self.wait_for_state("idle")
        members = [self.throttled(), self.throttled()]
        for member, port in members:
            member.request("register", name="news", port=port, kind="topic")
        self.control("pause")
        for to in ("news", "svc", "svc"):
            client.post(to, 1)
        self.assert_metrics(messages_total=3, queued_messages=4)
        self.kill()
        client.call("svc", 1)
        self.assert_metrics(messages_total=4, queued_messages=2)

    def test_a_call_falls_in_the_bucket_of_its_duration(self):
        client = self.start_service()
        client.call("svc", {"sleep": 150})
        client.result(client.start_call("svc", "raise"))
        metrics = self.metrics()
        self.assertLessEqual(metrics['call_duration_seconds_bucket{le="0.1"}'], 1)
        self.assertTrue(0.13 < metrics["call_duration_seconds_sum"] < metrics["uptime_seconds"] + 0.02,
                        metrics)
        self.assert_metrics(call_duration_seconds_count=2, **{
            'call_duration_seconds_bucket{le="+Inf"}': 2,
            'calls_total{code="ok"}': 1, 'calls_total{code="failed"}': 1})

    def test_only_configured_isolates_have_labels(self):
        client = self.start_service()
        self.wait_for_state("idle")
        before = self.metrics()
        self.spawn_lua('require("isoport").port(print)')
        self.control("pause")
        client.post("svc", 1)
        after = self.metrics()
        self.assertEqual(after.keys(), before.keys())
        self.assertEqual((after["isolates"], after['isolate_queued_messages{isolate="svc"}']), (2, 1))

    def test_counters_go_on_across_restarts_and_reloads(self):
        client = self.start_service()

        def assert_counts(received, restarts):
            client.call("svc", 1)
            self.assert_metrics(restarts_total=restarts, **{
                'isolate_received_messages_total{isolate="svc"}': received,
                'isolate_restarts_total{isolate="svc"}': restarts})

        client.post("svc", "raise")
        assert_counts(2, 1)
        client.request("reload_isolate", name="svc")
        assert_counts(3, 1)
        self.configure({"svc": {"script": "svc.lua", "message": "changed"}})
        client.request("reload")
        assert_counts(4, 1)
        client.post("svc", "raise")
        assert_counts(6, 2)

    def test_a_restart_counts_though_nobody_looked_before_the_next_reload(self):
        client = self.start_service()
        client.post("svc", "raise")
        client.call("svc", 1)
        self.configure({"svc": {"script": "svc.lua", "message": "changed"}})
        client.request("reload")
        self.assert_metrics(restarts_total=1, **{'isolate_restarts_total{isolate="svc"}': 1})

    def test_counts_outlive_the_workers_that_made_them(self):
        self.launch_daemon(ISOPORTD, "--config",
                           self.write_file("isoport.json", '{"workers": {"idle": "1ms"}}'))
        self.throttled("sink")
        for count in (1, 2):
            self.spawn_lua('require("isoport").send("sink", 1)')
            self.wait_until(lambda: self.status()["workers"] == 0, "the workers to retire")
            self.assert_metrics(messages_total=count)
