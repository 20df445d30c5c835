"""Configured isolates that provide a queue's name."""

import time

from configured_queue_case import ECHO_WORKER, ConfiguredQueueCase


class OnDemand(ConfiguredQueueCase):
    def test_a_job_starts_the_isolate(self):
        self.provide(start="on_demand")
        self.assertEqual(self.rows("isolates")[0]["state"], "stopped")
        self.assertEqual(self.outcome(self.enqueue("job")), ("done", 1, "job"))

    def test_a_backlog_starts_it_with_the_daemon(self):
        ids = [self.enqueue(number) for number in range(3)]
        self.provide(start="on_demand")
        self.restart()
        self.daemon.wait_for_output("started")
        self.assertEqual([self.outcome(id) for id in ids], [("done", 1, number) for number in range(3)])

    def test_a_backlog_starts_it_when_a_reload_adds_it_to_a_queue_that_a_command_made(self):
        self.config = {}
        self.create()
        id = self.enqueue("job")
        self.provide(start="on_demand")
        self.reload(self.config)
        self.assertEqual(self.outcome(id), ("done", 1, "job"))
        with self.refused("invalid", "the configured isolate work provides the queue"):
            self.client.request("queue_delete", name="work")

    def test_a_delayed_job_starts_it_only_when_it_comes_due(self):
        self.provide(start="on_demand")
        self.enqueue("much later", delay_ms=3_600_000)
        self.restart()
        self.assert_gets_nothing(self.client)
        self.assertEqual((self.rows("isolates")[0]["state"], self.starts()), ("stopped", 0))
        self.assertEqual(self.outcome(self.enqueue("soon", delay_ms=20)), ("done", 1, "soon"))

    def test_one_that_exits_after_each_job_starts_again_at_once(self):
        """A back-off between the starts would add up to minutes."""
        self.provide('iso.register("work", iso.port(function() iso.exit() end))', start="on_demand")
        ids = [self.enqueue(number) for number in range(20)]
        self.assertEqual([self.outcome(id) for id in ids], [("done", 1, None)] * 20)
        self.wait_until(lambda: self.starts() == 20, "a start for each job")

    def assert_backs_off(self, source, **entry):
        """The third start comes 0.1 + 0.2 s after the first, at the earliest."""
        self.config["queues"]["work"] = {"attempts": 1}
        self.provide(source, start="on_demand", **entry)
        self.need_daemon()
        before = time.monotonic()
        id = self.enqueue("job")
        self.wait_until(lambda: self.starts() >= 3, "three starts")
        self.assertGreaterEqual(time.monotonic() - before, 0.3)
        self.wait_for_state("failed", "work")
        self.assertEqual(self.job(id, "error"), (None,))
        self.write_worker(ECHO_WORKER)
        self.assertEqual(self.outcome(id), ("done", 1, "job"))

    def test_one_that_cannot_start_is_tried_ever_less_often_and_costs_no_attempt(self):
        self.assert_backs_off('error("no luck")')

    def test_so_is_one_that_exits_at_once(self):
        self.assert_backs_off("", restart="always")

    def test_so_is_one_that_fails_with_the_job_in_its_mailbox(self):
        self.assert_backs_off('iso.register("work", iso.port()); iso.sleep(1); error("no luck")',
                              restart="never")

    def test_one_that_dies_of_every_job_does_not_race_through_the_backlog(self):
        self.config["queues"]["work"] = {"attempts": 1}
        ids = [self.enqueue(number) for number in range(3)]
        self.provide('iso.register("work", iso.port(function() iso.current():kill("immediate") end))',
                     start="on_demand", restart="never")
        before = time.monotonic()
        self.reload(self.config)
        self.assertEqual([self.outcome(id) for id in ids], [("failed", 1, None)] * 3)
        self.assertGreaterEqual(time.monotonic() - before, 0.3)
        self.wait_until(lambda: self.starts() == 3, "one start for each attempt")

    def test_a_message_to_its_other_name_starts_it_at_once_despite_the_back_off(self):
        self.provide('error("no luck")', start="on_demand", provides=["work", "plain"])
        self.enqueue("job")
        for _ in range(15):
            with self.refused("failed", "no luck"):
                self.client.call("plain", None)


class Absent(ConfiguredQueueCase):
    def test_jobs_are_kept_while_it_is_stopped(self):
        self.provide(start="on_demand")
        self.assertEqual(self.outcome(self.enqueue(0)), ("done", 1, 0))
        self.cli_output("stop", "work")
        self.client.post("work", 1)
        id = self.enqueue(2)
        self.assert_gets_nothing(self.client)
        self.assertEqual((self.counts(), self.rows("isolates")[0]["state"]), ((2, 0, 0), "stopped"))
        self.cli_output("start", "work")
        self.assertEqual(self.outcome(id), ("done", 1, 2))

    def test_jobs_are_kept_while_it_has_failed(self):
        self.provide('error("no luck")', restart="never")
        self.wait_for_state("failed", "work")
        id = self.enqueue("job")
        self.write_worker(ECHO_WORKER)
        self.cli_output("start", "work")
        self.assertEqual(self.outcome(id), ("done", 1, "job"))

    def test_no_other_worker_can_join_until_its_entry_is_removed(self):
        self.provide()
        with self.refused("exists", "reserved for the configured isolate work"):
            self.worker()
        self.cli_output("stop", "work")
        self.enqueue("job")
        self.reload({"queues": {"work": {}}})
        self.assertEqual(self.work_off(self.worker(), 1), ["job"])


class Replaced(ConfiguredQueueCase):
    """Each job asks the test's client for leave to finish, so the test decides when it is running."""

    def gated(self, version):
        return f"""
            iso.register("work", iso.port(function(message)
              iso.call("gate", message)
              return {version}
            end), "pool")
        """

    def setUp(self):
        super().setUp()
        self.provide(self.gated(1))
        self.gate = self.connect()
        self.gate.open("gate")
        self.ids = [self.enqueue(number) for number in range(3)]
        self.first = self.gate.receive()
        self.write_worker(self.gated(2))

    def assert_only_the_first_job_ran_the_old_code(self):
        self.gate.reply(self.first, None)
        self.assertEqual(self.work_off(self.gate, 2), [1, 2])
        self.assertEqual([self.outcome(id) for id in self.ids], [("done", 1, code) for code in (1, 2, 2)])

    def test_a_live_reload_lets_the_running_job_finish_and_costs_no_attempt(self):
        reloads = {self.client.start_request("reload_isolate", name="work") for _ in range(2)}
        self.client.read_frame()  # The refusal of one shows that the other has begun.
        [refused] = self.client.results
        self.assertIn("being reloaded already", self.client.result(refused).error["message"])
        self.assert_only_the_first_job_ran_the_old_code()
        self.client.value(*reloads - {refused})

    def test_so_does_a_change_to_the_entry(self):
        self.config["isolates"]["work"]["message"] = "new"
        self.assertEqual(self.reload(self.config), {"restarted": ["work"]})
        self.assert_only_the_first_job_ran_the_old_code()

    def test_a_live_reload_that_fails_leaves_the_jobs_to_the_old_code(self):
        self.write_worker(self.gated(2) + 'error("no luck")')
        reload = self.client.start_request("reload_isolate", name="work")
        self.gate.reply(self.first, None)
        self.assertEqual(self.work_off(self.gate, 2), [1, 2])
        self.assertEqual(self.client.result(reload).code, "failed")
        self.assertEqual([self.outcome(id) for id in self.ids], [("done", 1, 1)] * 3)

    def test_instances_work_side_by_side(self):
        self.config["isolates"]["work"]["instances"] = 2
        self.reload(self.config)
        self.gate.reply(self.first, None)
        both = [self.gate.receive(), self.gate.receive()]
        self.assertEqual(sorted(call.message for call in both), [1, 2])
        for call in both:
            self.gate.reply(call, None)
