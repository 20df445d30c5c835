"""What waits for a store's writes to reach the disk, and what happens if they do not."""

import os
import signal

import pytest
from store_case import PRELUDE, StoreTest

pytestmark = [pytest.mark.asan, pytest.mark.tsan]

WRITE = 'store.set("a", 1) return "written"'


class SlowDisk(StoreTest):
    def test_replies_wait_for_the_sync_and_the_isolate_goes_on(self):
        client = self.start_interpreter()
        with self.disk.stalled():
            calls = [client.start_call("svc", source) for source in (
                WRITE, 'return store.get("a")', 'error("a is " .. store.get("a"), 0)')]
            self.disk.wait_for_sync()
            self.wait_until_handled(client)
            self.assertEqual((client.results, self.status()["finished"]), ({}, 1))  # only the probe's post
        self.assertEqual([client.value(call) for call in calls[:2]], ["written", 1])
        self.assertEqual(client.result(calls[2]).error["message"], "a is 1")
        self.wait_until(lambda: self.status()["finished"] == 2)

    def test_a_call_needs_no_sync_if_nothing_is_unwritten(self):
        client = self.start_interpreter()
        client.call("svc", WRITE)
        with self.disk.stalled():
            self.assertEqual(client.call("svc", 'store.set("absent", nil) return store.get("a")'), 1)

    def test_writes_share_a_sync(self):
        client = self.start_interpreter()
        client.call("svc", WRITE)
        before = len(self.disk.synced)
        with self.disk.stalled():
            calls = [client.start_call("svc", 'store.set("a", store.get("a") + 1)') for _ in range(200)]
            self.wait_until_handled(client)
        for call in calls:
            client.value(call)
        self.assertEqual(self.stored(), {"a": 201})
        self.assertIn(len(self.disk.synced) - before, (1, 2))

    def test_sync_returns_when_the_writes_are_on_the_disk(self):
        client = self.start_interpreter()
        client.open("synced")
        with self.disk.stalled():
            client.post("svc", 'store.set("a", 1) store.sync() iso.send("synced", "on disk")')
            self.wait_until_handled(client)
            self.assertFalse(client.deliveries)
        self.assertEqual(client.receive().message, "on disk")

    def test_a_reply_function_waits_for_its_unit_and_fails_with_it(self):
        self.spawn_with_store("""
            local port = iso.port()
            iso.register("svc", port)
            local function serve()
              local key, reply = port:receive()
              iso.microtask(serve)
              store.set(key, 1)
              reply("stored")
              assert(key ~= "bad")
            end
            serve()
        """, errors_are_fatal=False)
        client = self.connect()
        self.assertEqual(client.call("svc", "good"), "stored")
        with self.refused("failed", "an error discarded"):
            client.call("svc", "bad")
        self.assertEqual(self.stored(), {"good": 1})

    def test_a_kill_fails_the_held_replies_and_the_next_holder_sees_the_commits(self):
        client = self.start_interpreter()
        with self.disk.stalled():
            call = client.start_call("svc", WRITE)
            self.disk.wait_for_sync()
            self.wait_until_handled(client)
            self.control("kill")
            self.assertEqual(client.result(call).code, "closed")
            self.wait_until(lambda: self.status()["dead_letters"] == 1)
            successor = self.start_lua(PRELUDE + 'print(store.get("a"))',
                                       "--grant", "store=s", "--name", "next")
            self.wait_for_state("starting", "next")
        self.assertEqual((successor.wait(), successor.stdout), (0, "1\n"))

    def test_an_isolate_that_stops_or_exits_first_sends_its_held_replies(self):
        for end in (lambda client: self.control("stop"), lambda client: client.post("svc", "iso.exit()")):
            client = self.start_interpreter()
            with self.disk.stalled():
                call = client.start_call("svc", 'store.set("a", iso.now()) return "written"')
                self.wait_until_handled(client)
                end(client)
                self.wait_until(lambda: self.rows("isolates")[0]["state"] in ("stopping", "waiting"))
                self.assertRegex(self.cli_output("inspect", "svc"), r"\n *store +s\n")
            self.assertEqual(client.value(call), "written")
            self.wait_until_ended()
        self.assertEqual(self.status()["dead_letters"], 0)

    def test_a_paused_isolate_still_sends_its_held_replies(self):
        client = self.start_interpreter()
        with self.disk.stalled():
            call = client.start_call("svc", WRITE)
            self.disk.wait_for_sync()
            self.cli_output("pause", "svc")
        self.assertEqual(client.value(call), "written")

    def test_the_daemons_stop_waits_for_held_replies(self):
        client = self.start_interpreter()
        with self.disk.stalled():
            call = client.start_call("svc", WRITE)
            self.disk.wait_for_sync()
            self.daemon.send_signal(signal.SIGTERM)
            self.wait_until(lambda: not os.path.exists(self.socket_path), "the stop to begin")
        self.assertEqual(client.value(call), "written")
        self.assertEqual(self.daemon.wait(), 0)

    def test_run_returns_only_when_its_writes_are_on_the_disk(self):
        self.store_lines("")
        with self.disk.stalled():
            run = self.start_lua(PRELUDE + 'store.set("a", 1)', "--grant", "store=s", "--name", "svc")
            self.wait_for_state("waiting")
            self.assertIsNone(run.returncode)
        self.assertEqual(run.wait(), 0)

    def test_a_backlog_holds_the_isolate_back(self):
        self.start_daemon(memory="16MiB")
        client = self.start_interpreter()
        before = self.status()["memory"]
        with self.disk.stalled():
            call = client.start_call("svc", """
                local value = ("x"):rep(100000)
                for count = 1, 200 do store.set("a", {count, value}) iso.sleep(0) end""")
            self.wait_for_state("waiting")
            self.assertLess(self.status()["memory"] - before, 2 << 20)
            self.cli_output("ping", "svc")
        client.value(call)
        self.assertEqual(self.stored()["a"][0], 200)

    def test_a_backlog_holds_back_microtasks_too(self):
        client = self.start_interpreter()
        with self.disk.stalled():
            client.post("svc", """
                local value = ("x"):rep(1000)
                local function write() store.set("a", value) iso.microtask(write) end
                write()""")
            self.wait_for_state("waiting")
            self.control("kill", priority="immediate")
            self.wait_until_ended()


class FailingDisk(StoreTest):
    def test_a_failed_commit_fails_its_callers_and_ends_the_isolate(self):
        client = self.start_interpreter()
        client.call("svc", 'store.set("before", 1)')
        with self.disk.failing_syncs():
            with self.disk.stalled():
                calls = [client.start_call("svc", WRITE)]
                self.disk.wait_for_sync()
                calls.append(client.start_call("svc", 'return store.get("a")'))
                client.post("svc", 'store.set("posted", 1)', bounce=client.open())
                self.wait_until_handled(client)
            for call in calls:
                with self.refused("failed", "store could not be written"):
                    client.value(call)
        self.assertEqual(client.receive().message["message"], 'store.set("posted", 1)')
        self.wait_until_ended()
        self.assertRegex(self.daemon.log,
                         r'\(svc\) failed: failed: the store "s" could not be written: cannot sync')
        self.assertEqual(self.stored(), {"before": 1})

    def test_run_fails_on_a_full_disk_and_the_store_can_still_be_read(self):
        self.store_lines('store.set("a", 1)')
        with self.disk.full():
            result = self.run_with_store('store.set("a", 2)')
            self.assertEqual(result.returncode, 1)
            self.assertIn('limit: the store "s" could not be written', result.stderr)
            self.assertIn("the disk is full", result.stderr)
            self.assertEqual(self.store_lines('print(store.get("a"))'), ["1"])
        self.store_lines('store.set("a", 3)')
        self.assertEqual(self.stored(), {"a": 3})

    def test_a_load_does_not_fail_for_the_writes_of_others(self):
        self.store_lines('store.set("a", 1)', name="other")
        client = self.start_interpreter()
        with self.disk.failing_syncs():
            with self.disk.stalled():
                client.start_call("svc", WRITE)
                self.disk.wait_for_sync()
                creation = client.start_request("queue_create", name="work")
                client.request("status")
                reader = self.start_lua(PRELUDE + 'print(store.get("a"))', "--grant", "store=other",
                                        "--name", "reader")
                self.wait_for_state("starting", "reader")
            self.assertEqual(client.result(creation).code, "failed")
            self.assertEqual((reader.wait(), reader.stdout), (0, "1\n"))
