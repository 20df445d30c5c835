"""serve --text and serve --stream, and what serve does with cancelled calls."""

import json

import pytest

import wire
from cli_case import CommandTest

pytestmark = pytest.mark.transport

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.01; done"


class ServeStreamTest(CommandTest):
    limits = {"call_timeout": "30s"}

    def serve(self, script, *options, name="service"):
        server = self.start_cli("serve", name, *options, "--", "sh", "-c", script)
        self.addCleanup(server.stop)
        if "--pool" not in options:
            self.wait_for_name(name)
        return server

    def stream(self, message=None, name="service"):
        return self.observer.start_call(name, message, stream=True)

    def read_to_the_end(self, id):
        result = self.observer.result(id)
        return list(self.observer.parts[id]), result.error or result.value

    def cancel(self, id):
        self.observer.send(wire.CANCEL, id)
        self.assertEqual(self.observer.result(id).code, "closed")

    def wait_for_file(self, name):
        self.wait_until((self.folder / name).exists, name)


class Text(ServeStreamTest):
    def test_a_string_goes_in_and_comes_out_as_plain_text(self):
        self.serve("tee input", "--text")
        for text in ("1.10", "", " ", "null", 'a "b"\nc\n', "é", "a\r", "\ufeffa\r\n\ufeffb"):
            self.assertEqual(self.observer.call("service", text), text)
            self.assertEqual((self.folder / "input").read_bytes().decode(), text + "\n")
        self.assertEqual(self.observer.call("service", {"a": 1}), '{"a":1}')


class Streams(ServeStreamTest):
    def test_each_line_is_a_part(self):
        script = r"""cat; printf '\357\273\2771.10\n\nplain\r\n\377\n[1]'"""
        self.serve(script, "--stream")
        self.serve(script, "--stream", "--text", name="text")
        self.assertEqual(self.read_to_the_end(self.stream("7")),
                         (["7", 1.1, "", "plain", b"\xff", [1]], None))
        self.assertEqual(self.read_to_the_end(self.stream("7", "text")),
                         (["7", "\ufeff1.10", "", "plain\r", b"\xff", "[1]"], None))
        with self.refused("failed", "stream"):
            self.observer.call("service", None)

    def test_a_failure_comes_after_the_parts(self):
        self.start_daemon(message_size="64KiB")
        self.serve('read size; echo 1; head -c "$size" /dev/zero | tr "\\0" a; echo why >&2; exit 3',
                   "--stream")
        for size, words in ((0, "status 3: why"), (100_000, "cannot be a part"), (500_000, "a line of more")):
            parts, error = self.read_to_the_end(self.stream(size))
            self.assertEqual(parts, [1])
            self.assertIn(words, error["message"])

    def test_output_may_be_longer_than_any_message_for_a_call_and_for_a_post(self):
        self.start_daemon(message_size="64KiB")
        server = self.serve("read count; seq $count", "--stream")
        self.observer.post("service", 50_000)
        self.assertEqual(self.run_cli("call", "service", 50_000).lines, [str(n) for n in range(1, 50_001)])
        self.assertEqual(self.cli_output("call", "service", 0), "")
        self.assertEqual(server.stderr, "")

    def test_a_slow_reader_holds_only_its_own_command_back(self):
        server = self.serve("read count; seq $count; touch ended.$count", "--stream")
        slow = self.stream(100_000)
        self.assertEqual(self.observer.next_part(slow), 1)
        self.assertEqual(self.read_to_the_end(self.stream(2)), ([1, 2], None))
        self.wait_until(lambda: server.sleeps_for(0.05), "serve to wait")
        self.assertFalse((self.folder / "ended.100000").exists())
        self.cancel(slow)
        self.wait_for_file("ended.100000")

    def test_a_member_of_a_pool_answers_beside_an_open_stream(self):
        self.serve(f"read n; echo $n; [ $n = 2 ] || {WAIT_FOR_GO}", "--stream", "--pool")
        self.wait_for_name("service")
        self.assertEqual(self.observer.next_part(self.stream(1)), 1)
        self.assertEqual(self.read_to_the_end(self.stream(2)), ([2], None))

    def test_posts_still_run_one_at_a_time_and_in_order(self):
        self.serve("read n; echo $n >>ran; sleep 0.02; echo $n >>ran; touch ended.$n", "--stream")
        for number in 1, 2, 3:
            self.observer.post("service", number)
        self.wait_for_file("ended.3")
        self.assertEqual((self.folder / "ran").read_text().split(), list("112233"))

    def test_a_stream_goes_on_behind_a_full_backlog(self):
        self.serve(f"read count; touch started; {WAIT_FOR_GO}; seq $count", "--stream", "--jobs", 1)
        reader = self.start_cli("call", "service", 30_000)
        self.wait_for_file("started")
        waiting = self.connect()
        for _ in range(400):
            waiting.start_call("service", 1, stream=True)
        waiting.request("sync")
        self.write_file("go", "")
        self.assertEqual((reader.wait(), len(reader.lines)), (0, 30_000))

    def test_a_stream_that_is_slow_to_begin_has_no_timeout(self):
        self.start_daemon(call_timeout="1s")
        self.serve(f"{WAIT_FOR_GO}; cat", "--stream", "--jobs", 1)
        running, waiting = self.stream(1), self.stream(2)
        self.observer.open("silent")
        with self.refused("timeout"):
            self.observer.call("silent", None, stream=True)
        self.write_file("go", "")
        self.assertEqual([self.read_to_the_end(id) for id in (running, waiting)], [([1], None), ([2], None)])

    def test_a_stop_does_not_wait_for_a_reader(self):
        server = self.serve("yes", "--stream")
        id = self.stream()
        self.observer.next_part(id)
        self.wait_until(lambda: server.sleeps_for(0.05), "serve to wait")
        self.assertEqual(server.stop(), 0)
        self.assertIn("stopped before", self.observer.result(id).error["message"])


class Cancelling(ServeStreamTest):
    def test_a_cancelled_call_closes_its_commands_output(self):
        server = self.serve("read n; while echo $n; do [ $n = 2 ] && exit; sleep 0.01; done", "--stream",
                            "--jobs", 1)
        id = self.stream(1)
        self.observer.next_part(id)
        self.cancel(id)
        self.assertEqual(self.read_to_the_end(self.stream(2)), ([2], None))
        self.assertEqual(server.stderr, "")

    def test_a_cancelled_command_that_prints_nothing_more_does_not_keep_its_job(self):
        server = self.serve("read n; echo $n; [ $n = 2 ] || sleep 1000", "--stream")
        id = self.stream(1)
        self.observer.next_part(id)
        self.cancel(id)
        self.assertEqual(self.read_to_the_end(self.stream(2)), ([2], None))
        self.assertEqual(server.stderr, "")

    def test_a_running_command_finishes_and_a_waiting_one_never_starts(self):
        self.serve(f"read n; touch started; {WAIT_FOR_GO}; echo $n >>ran; cat ran")
        running = self.stream(1)
        self.wait_for_file("started")
        waiting = self.stream(2)
        self.wait_until(lambda: sum(row["received"] for row in self.rows("clients")) == 2, "the delivery")
        self.cancel(waiting)
        self.cancel(running)
        last = self.stream(3)
        self.wait_until(lambda: sum(row["received"] for row in self.rows("clients")) == 3, "the delivery")
        self.write_file("go", "")
        self.assertEqual(self.observer.value(last), "1\n3")

    def test_a_jobs_lines_are_its_progress_until_it_is_cancelled(self):
        self.cli_output("queue", "create", "work")
        self.serve("""read n; [ $n = 2 ] || while echo '{"done": 5}'; do sleep 0.01; done""", "--stream",
                   "--pool", name="work")
        job = self.cli_output("enqueue", "work", 1).strip()
        self.wait_until(lambda: json.loads(self.cli_output("job", job)).get("progress") == {"done": 5})
        heading, row = self.run_cli("jobs", "work").lines
        self.assertEqual((heading.split()[-1].lower(), row.split()[-1]), ("progress", '{"done":5}'))
        self.cli_output("job", job, "--cancel")
        self.assertEqual(self.run_cli("enqueue", "work", 2, "--await").lines, ["null"])
