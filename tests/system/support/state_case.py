"""The base class for tests of the state folder and its files."""

import contextlib
import sqlite3

import harness


class StateTest(harness.SystemTest):
    """The daemon's state is in `state`, and most tests keep their jobs in the queue "work"."""

    def setUp(self):
        super().setUp()
        self.state = self.folder / "state"
        self.database, self.log_file, self.manifest = (
            self.state / name for name in ("isoport.db", "isoport.db-wal", "isoport.db-manifest"))

    def start(self, *flags, wrapper=(), program=harness.ISOPORTD, **options):
        self.launch_daemon(*wrapper, program, "--socket", self.socket_path, "--state", self.state, *flags,
                           **options)
        self.client = self.connect()

    def start_with_jobs(self, *messages, **options):
        self.start(**options)
        self.client.request("queue_create", name="work")
        return [self.enqueue(message) for message in messages]

    def stop(self):
        self.assertEqual(self.daemon.stop(), 0)

    def crash_and_start(self, **options):
        self.daemon.kill()
        self.start(**options)

    def enqueue(self, message, name="work", **params):
        return self.client.request("enqueue", name=name, message=message, **params)

    def post_all(self, messages, name="work"):
        """Posts without waiting in between, so that the posts share commits."""
        for post in [self.client.start_post(name, message) for message in messages]:
            self.client.value(post)

    def join(self, name="work", concurrency=1):
        worker = self.connect()
        worker.request("register", name=name, port=worker.open(), kind="pool", concurrency=concurrency)
        return worker

    def drain(self, name="work"):
        """Completes every job that is ready, and returns their messages."""
        last, worker, messages = self.enqueue("the last", name), self.join(name, 50), []
        while "the last" not in messages[-1:]:
            job = worker.receive()
            messages.append(job.message)
            worker.reply(job, None)
        self.assertEqual(self.client.request("job", id=last, wait_ms=-1)["state"], "done")
        worker.close()
        return messages[:-1]

    def assert_refuses_jobs(self, code, text):
        """Asserts that both ways to add a job fail with this error, that the log has it once, and that other
        messages are served."""
        for add in self.enqueue, lambda message: self.client.post("work", message):
            with self.refused(code) as error:
                add("refused")
            self.assertIn(text, error["message"])
        self.daemon.wait_for_output(text)
        self.assertEqual(self.daemon.log.count(f"nothing can be stored: {text}"), 1, self.daemon.log)
        self.client.post(self.client.open(), "served")
        self.assertEqual(self.client.receive().message, "served")

    def files(self):
        return {path.name: path.read_bytes() for path in self.state.iterdir()}

    def sql(self, script, path=None):
        """Runs one statement on the database, which no daemon may have open, and returns its rows."""
        with contextlib.closing(sqlite3.connect(path or self.database, isolation_level=None)) as connection:
            return connection.execute(script).fetchall()
