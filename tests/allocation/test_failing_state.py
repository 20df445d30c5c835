"""When an allocation fails in the code of queues and stores, or in SQLite, nothing that was confirmed is
lost, and the state is never taken for damaged."""

import contextlib
import shutil

import pytest

import wire
from injection import DAEMON, needs_daemon
from test_failing_daemon import TEXT, Serving
from test_failing_programs import Programs
from wire import FOREVER

pytestmark = pytest.mark.asan


class Durable(Serving):
    def restore(self):
        """Each run starts with an empty queue, whose jobs are tried again at once, and for ever."""
        deletion = self.observer.start_request("queue_delete", name="work", force=True)
        self.assertIn(self.observer.result(deletion).code, (None, "not_found"))
        self.observer.request("queue_create", name="work", attempts="forever", backoff_ms=0)


class Queues(Durable):
    def test_creating_and_deleting(self):
        def path(client, _):
            client.request("queue_delete", name="work")
            client.request("queue_create", name="work", ordered=True)
        self.check(path, draws=3)

    def test_exactly_the_confirmed_jobs_are_stored(self):
        def trial(failing):
            self.restore()
            client, confirmed = self.client(), []

            def path():
                for params in {}, {"key": "key"}, {"delay_ms": 60000}:
                    confirmed.append(client.request("enqueue", name="work", message=TEXT * 50, **params))
                client.post("work", TEXT)
                confirmed.append(confirmed[-1] + 1)
                self.assertEqual(client.request("enqueue", name="work", message=0, key="key"), confirmed[1])

            with failing:
                error = self.error_of(path)
                self.close_clients()
            stored = [row["id"] for row in self.observer.request("jobs", name="work", sort="id")["rows"]]
            # A client that is disconnected has not been told about its last job.
            self.assertEqual(stored[:len(confirmed)], confirmed)
            self.assertLessEqual(len(stored), len(confirmed) + bool(error))
            return error
        self.sweep(trial, draws=4)

    def test_the_next_job_is_stored_even_if_the_rollback_lacked_memory_too(self):
        self.restore()
        client, confirmed = self.client(), []

        def enqueue():
            confirmed.append(client.request("enqueue", name="work", message=1))

        for after in range(0, 60, 2):
            with self.plan.failing(after, 12):
                self.error_of(enqueue)
            client = self.client()
            enqueue()
        stored = [row["id"] for row in self.observer.request("jobs", name="work")["rows"]]
        self.assertLess(len(confirmed), 60)
        self.assertLessEqual(set(confirmed), set(stored))

    def test_failing_and_completing_a_job(self):
        def path(client, _):
            client.request("register", name="work", port=client.open(), kind="pool")
            request = client.start_request("enqueue", name="work", message=TEXT, wait=True)
            while request not in client.results:
                if not client.deliveries:
                    client.read_frame()
                elif (job := client.receive()).info["attempt"] == 1:
                    client.reply(job, None, {"message": "on purpose"})
                else:
                    client.reply(job, job.message)
            self.assertEqual(client.value(request)["result"], TEXT)
        self.check(path, draws=2)

    def test_looking_cancelling_and_backing_up(self):
        def path(client, job):
            self.assertEqual([row["waiting"] for row in client.rows("queues")], [1])
            self.assertEqual([row["id"] for row in client.request("jobs", name="work")["rows"]], [job])
            self.assertEqual(client.request("backup")["bytes"][:6], b"SQLite")
            client.request("job_cancel", id=job)
            self.assertEqual(client.request("job", id=job)["state"], "cancelled")
            client.request("job_delete", id=job)
        self.check(path, lambda client: client.request("enqueue", name="work", message=TEXT), draws=3)


class Isolates(Durable):
    def check_errand(self, name):
        def path(client, _):
            self.assertEqual(client.call("errands", [name, TEXT], timeout_ms=FOREVER), TEXT)
        self.check(path, lambda client: self.spawn(client, self.script, grants={"store": "errands"}), draws=2)

    def test_lua_jobs(self):
        self.check_errand("jobs")

    def test_lua_store(self):
        self.check_errand("store")

    def test_loading_listing_and_deleting_a_store(self):
        def fill(client):
            handle = self.spawn(client, self.script, grants={"store": "errands"})
            client.call("errands", ["store", TEXT])
            client.request("kill", isolate=handle["control_port"], capability=handle["terminate_capability"])
            self.wait_until(lambda: not self.status()["isolates"], "the isolate to end")

        def path(client, _):
            self.assertEqual([row["name"] for row in client.request("stores")["rows"]], ["errands"])
            self.assertEqual(len(client.request("store", name="errands")["rows"]), 1)
            client.request("store_delete", name="errands")
            self.spawn(client, self.script, grants={"store": "errands"})
        self.check(path, fill, draws=2)


@needs_daemon
class Opening(Programs):
    def launch(self):
        return self.start_program(DAEMON, "--state", "state", env=self.plan.environment)

    def connect_to(self, daemon):
        """Returns None if the daemon has exited."""
        def attempt():
            with contextlib.suppress(OSError, EOFError, wire.Refused):
                return wire.Client(self.socket_path)

        found = self.wait_until(lambda: daemon.returncode is not None or attempt(), "it to serve or exit")
        return None if found is True else found

    def stop(self, daemon, client):
        client.close()
        daemon.stop()
        self.assertEqual(self.ended(daemon), 0, daemon)

    def test_the_first_use(self):
        def trial(failing):
            shutil.rmtree(self.folder / "state", ignore_errors=True)
            daemon = self.launch()
            with contextlib.closing(self.connect_to(daemon)) as client, failing:
                error = self.error_of(lambda: client.request("queue_create", name="work"))
            client = self.connect_to(daemon)
            client.request("queue_create", name="work")
            client.post("work", TEXT)
            self.stop(daemon, client)
            return error
        self.sweep(trial, draws=3)

    def test_a_start_after_a_crash(self):
        daemon = self.launch()
        with contextlib.closing(self.connect_to(daemon)) as client:
            client.request("queue_create", name="work")
            job = client.request("enqueue", name="work", message=TEXT)
        daemon.kill()
        crashed = (self.folder / "state").rename(self.folder / "crashed")

        def trial(failing):
            shutil.rmtree(self.folder / "state", ignore_errors=True)
            shutil.copytree(crashed, self.folder / "state")
            with failing:
                daemon = self.launch()
                client = self.connect_to(daemon)
            if not client:
                self.assertEqual(self.ended(daemon), 1, daemon)
                return daemon.stderr
            self.assertEqual([row["kind"] for row in client.rows("names")], ["queue"])
            self.assertEqual(client.request("job", id=job)["state"], "waiting")
            self.stop(daemon, client)
            return None
        self.sweep(trial, draws=4)
