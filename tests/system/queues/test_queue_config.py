"""The configuration's key `queues`: reading it, checking it and reloading it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import wire
from config_case import ConfigTest
from configured_queue_case import ConfiguredQueueCase
from faulty_disk import FaultyDisk


def queue(**settings):
    return {"queues": {"work": settings}}


class Mistakes(ConfigTest):
    def test_each_gets_its_file_its_line_and_its_key(self):
        for config, *words in (
                ('{"queues": {"work":\n {"atempts": 1}}}', "line 2, column 3: queues.work.atempts:",
                 'did you mean "attempts"?'),
                ({"queues": ["work"]}, "queues: expected an object"),
                ({"queues": {"work": 5}}, "queues.work: expected an object"),
                ({"queues": {"a b": {}}}, "queues.a b:"),
                ({"queues": {"work@far": {}}}, "queues.work@far:"),
                (queue(attempts=0), "queues.work.attempts:", "at least 1"),
                (queue(attempts=1.5), "queues.work.attempts:", "whole number"),
                (queue(attempts=-1), 'or "forever", found -1'),
                (queue(attempts="always"), 'or "forever", found "always"'),
                (queue(attempts=10**7), "at most 1000000"),
                (queue(backoff="1 s"), "queues.work.backoff:", "not a duration"),
                (queue(timeout=False), 'queues.work.timeout: expected a duration such as "30s", or "off"'),
                (queue(ordered="yes"), "queues.work.ordered: expected true or false"),
                (queue(max_size=0), "queues.work.max_size:", "at least 1"),
                (queue(max_size="1GB"), "queues.work.max_size:", "1GiB"),
                (queue(keep="forever"), "queues.work.keep:", "not a duration")):
            with self.subTest(config=config):
                self.assert_refused(config, f"{self.folder}/etc/isoport.json, line ", *words)

    def test_a_queue_in_two_files_gets_both_places(self):
        self.write_config('{"queues":\n{"work": {}}}', "conf.d/a.json")
        self.assert_refused(queue(), "a.json, line 2, column 2", 'the queue "work" is repeated',
                            "isoport.json, line 1, column 13")

    def test_the_check_counts_the_queues_and_creates_nothing(self):
        path = self.write_config(queue())
        self.write_config({"queues": {"more": {}}}, "conf.d/a.json")
        self.assertEqual(self.check().stdout, f"ok: {path}: 2 files, 0 isolates, 0 access rules, 2 queues\n")
        self.assertFalse((self.folder / "state-home").exists())


class Configured(ConfiguredQueueCase):
    def assert_settings(self, name, **settings):
        """Creating a queue again succeeds only with the settings that it has."""
        self.create(name, **settings)

    def test_each_key_has_its_default_and_takes_its_units(self):
        self.config["queues"]["uplink"] = {"attempts": "forever", "backoff": "1.5s", "timeout": "2m",
                                           "ordered": True, "max_size": "2KiB", "keep": 7}
        self.write_config({"queues": {"more": {"attempts": 2, "timeout": "off"}}}, "conf.d/more.json")
        self.assert_settings("work", attempts=5, backoff_ms=1000, timeout_ms=0, ordered=False,
                             max_size=1 << 30, keep_ms=86_400_000)
        self.assert_settings("uplink", attempts="forever", backoff_ms=1500, timeout_ms=120_000, ordered=True,
                             max_size=2048, keep_ms=7)
        self.assert_settings("more", attempts=2)
        with self.refused("exists"):
            self.assert_settings("more", attempts=3)

    def test_nothing_is_on_the_disk_before_the_first_job(self):
        self.provide()
        self.worker("other")
        state = Path(self.status()["state"])
        self.config["queues"] = {"work": {"attempts": 1}, "other": {}}
        self.assertEqual(self.reload(self.config), {"added": ["queues.other"], "changed": ["queues.work"]})
        self.restart(kill=False)
        self.assertFalse(state.parent.parent.exists())
        self.assertEqual(self.outcome(self.enqueue("first")), ("done", 1, "first"))
        self.assertTrue((state / "isoport.db").exists())

    def test_a_reload_reports_what_became_of_each_queue(self):
        self.config["queues"] = {"same": {"keep": "1m"}, "gone": {}, "work": {}}
        self.need_daemon()
        changed = {"queues": {"work": {"attempts": 1}, "new": {}, "same": {"attempts": 5, "keep": 60_000}}}
        self.assertEqual(self.reload(changed),
                         {"added": ["queues.new"], "removed": ["queues.gone"], "changed": ["queues.work"]})
        self.daemon.wait_for_output("added queues.new; removed queues.gone; changed queues.work\n")
        self.assertEqual(self.reload(), {})

    def test_new_settings_apply_to_the_jobs_that_are_there(self):
        id, worker = self.enqueue("job"), self.worker()
        job = worker.receive()
        self.reload(queue(attempts=1))
        self.fail_attempt(worker, job)
        self.assertEqual(self.outcome(id), ("failed", 1, None))

    def test_the_configuration_wins_over_the_stored_settings(self):
        self.create("made", attempts=2)
        self.config["queues"]["made"] = {"attempts": 3}
        self.restart()
        self.assert_settings("made", attempts=3)

    def test_a_removed_queue_keeps_its_jobs_and_its_settings_until_it_is_deleted(self):
        first = self.enqueue("first")
        self.reload(queue(attempts=2))
        with self.refused("invalid", "in the configuration"):
            self.client.request("queue_delete", name="work", force=True)
        self.config = {}
        self.assertEqual(self.reload(self.config), {"removed": ["queues.work"]})
        self.enqueue("second")
        self.restart()
        self.assert_settings("work", attempts=2)
        self.assertEqual(self.work_off(self.worker(), 2), ["first", "second"])
        self.assertEqual(self.outcome(first), ("done", 1, None))
        self.client.request("queue_delete", name="work", force=True)
        with self.refused("not_found"):
            self.enqueue("third")

    def test_a_removed_queue_can_be_deleted_without_a_restart(self):
        self.enqueue("job")
        self.reload({})
        self.client.request("queue_delete", name="work", force=True)
        self.assertEqual(self.rows("names"), [])

    def test_a_reload_that_cannot_add_a_queue_changes_nothing(self):
        holder = self.connect("holder")
        holder.open("single")
        holder.request("register", name="topic", port=holder.open(), kind="topic")
        self.worker("pool")
        names, limits = self.rows("names"), self.status()["limits"]
        self.provide(provides=["service"])
        for taken in ("single", "topic"):
            self.config.update(queues={"free": {}, "pool": {}, taken: {}, "work": {"attempts": 1}},
                               limits={"ports": 77})
            with self.refused("exists", f'queues.{taken}: the name "{taken}" cannot become', "holder"):
                self.reload(self.config)
            self.assertEqual((self.rows("names"), self.rows("isolates"), self.status()["limits"]),
                             (names, [], limits))
        self.assert_settings("work", attempts=5)

    def test_a_queue_that_is_being_deleted_cannot_be_added(self):
        disk = FaultyDisk(self)
        self.create("doomed")
        with disk.stalled():
            deletion = self.client.start_request("queue_delete", name="doomed")
            disk.wait_for_sync()
            with self.refused("exists", "queues.doomed: the queue is being deleted"):
                self.reload({"queues": {"doomed": {}}})
        self.client.value(deletion)
        self.assertEqual(self.reload(), {"added": ["queues.doomed"], "removed": ["queues.work"]})
        self.enqueue("job", "doomed")


class BecomingAQueue(ConfiguredQueueCase):
    def setUp(self):
        super().setUp()
        self.config = {}

    def make_queue(self):
        self.config.update(queue())
        self.assertEqual(self.reload(self.config)["added"], ["queues.work"])

    def test_the_members_of_a_pool_go_on_as_workers_and_its_posts_become_jobs(self):
        worker = self.worker(concurrency=1, reports=True)
        for number in range(4):
            self.client.post("work", number)
        self.assertEqual(worker.receive().message, 0)
        self.make_queue()
        self.client.post("work", 4)
        job = worker.receive()
        self.assertEqual((job.message, job.info["attempt"]), (1, 1))
        self.restart()
        self.assertEqual(self.work_off(self.worker(), 4), [1, 2, 3, 4])

    def test_a_default_concurrency_holds_for_the_pool_and_not_for_the_queue(self):
        worker = self.connect()
        worker.request("register", name="work", port=worker.open(), kind="pool", default_concurrency=2)
        calls = [self.client.start_call("work", number) for number in range(3)]
        held = [worker.receive(), worker.receive()]
        self.client.request("sync")
        worker.request("sync")
        self.assertEqual(list(worker.deliveries), [])
        for call in held:
            worker.reply(call, None)
        worker.reply(worker.receive(), None)
        self.client.value(calls[2])
        self.make_queue()
        for number in range(3):
            self.enqueue(number)
        worker.receive()
        self.assert_gets_nothing(worker)

    def test_what_a_queue_cannot_keep_goes_to_the_members(self):
        worker = self.worker(concurrency=1)
        calls = [self.client.start_call("work", number) for number in range(2)]
        self.client.post("work", wire.port_value(7))
        self.make_queue()
        for _ in calls:
            call = worker.receive()
            worker.reply(call, call.message + 10)
        self.assertEqual([self.client.value(call) for call in calls], [10, 11])
        self.assertEqual(worker.receive().message, wire.port_value(7))

    def test_the_posts_that_a_member_leaves_unread_become_jobs(self):
        worker = self.worker()
        worker.request("throttle", on=True)
        for number in range(3):
            self.client.post("work", number)
        self.make_queue()
        worker.close()
        self.assertEqual(self.work_off(self.worker(), 3), [0, 1, 2])
        self.assertEqual(self.status()["dead_letters"], 0)

    def test_the_old_id_is_closed_and_a_lookup_gives_the_new_one(self):
        worker = self.worker()
        old = self.wait_for_name("work")
        self.make_queue()
        with self.refused("closed"):
            self.client.post(old, "late")
        self.client.post(self.wait_for_name("work"), "job")
        self.assertEqual(self.work_off(worker, 1), ["job"])

    def test_the_posts_that_wait_for_a_provider_become_jobs_even_if_its_entry_goes(self):
        self.provide("iso.sleep(3600000)")
        call = self.client.start_call("work", "call")
        for number in range(3):
            self.client.post("work", number)
        del self.config["isolates"]
        self.make_queue()
        with self.refused("closed"):
            self.client.value(call)
        self.assertEqual(self.work_off(self.worker(), 3), [0, 1, 2])
        self.assertEqual(self.status()["dead_letters"], 0)
        self.daemon.kill()  # The sleeper would hold up the stop.

    def test_a_provider_that_has_not_started_starts_for_the_first_job(self):
        self.provide(start="on_demand")
        self.need_daemon()
        self.make_queue()
        self.assertEqual(self.outcome(self.enqueue("job")), ("done", 1, "job"))

    def test_a_running_provider_gets_every_post_once_and_in_order(self):
        self.provide("""
            local count = 0
            iso.register("work", iso.port(function(number)
              if number == "count" then return count end
              if number == count then count = count + 1 end
            end))
        """)
        sender, sent = self.connect(), [0]

        def keep_posting():
            for _ in range(100):
                sender.send(wire.POST, 0, "work", None, sent[0])
                sent[0] += 1

        keep_posting()
        with ThreadPoolExecutor() as pool:
            reload = pool.submit(self.make_queue)
            while not reload.done():
                keep_posting()
            reload.result()
        keep_posting()
        sender.request("sync")
        self.assertEqual(sender.results, {})
        self.assertEqual(self.outcome(self.enqueue("count")), ("done", 1, sent[0]))
        self.assertEqual(self.starts(), 1)

    def test_a_pool_is_not_given_up_while_nothing_can_be_stored(self):
        self.write_file("etc/state/isoport.db", "not a database" * 100)
        self.config["state"] = "state"
        worker = self.worker()
        with self.refused("failed", "queues.work: ", "damaged"):
            self.make_queue()
        self.client.post("work", "plain")
        self.assertEqual(worker.receive().message, "plain")
