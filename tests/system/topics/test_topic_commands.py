"""The commands publish, subscribe and retained, and patterns in listen and serve."""

import json
import os
import re
import signal
import subprocess
import time

import pytest

from access_case import ALICE, AccessTest, needs_root, rule
from cli_case import CommandTest
from harness import ISOPORT, ISOPORTD


def parsed(lines):
    """Returns the lines' objects without `published_ms`, which exactly the retained values must have."""
    rows = [json.loads(line) for line in lines]
    for row in rows:
        assert (row.pop("published_ms", 0) > 0) == ("retained" in row), row
    return rows


def live(name, message):
    return {"name": name, "message": message}


def retained(name, message):
    return {"name": name, "message": message, "retained": True}


class TopicCommandTest(CommandTest):
    def start_subscriber(self, *arguments, **popen):
        subscriber = self.start_cli("subscribe", *arguments, **popen)
        subscriber.wait_for_output("subscribed to")
        return subscriber

    def retain(self, values):
        for name, value in values.items():
            self.observer.start_post(name, value, retain=True)
        self.observer.request("sync")

    def retained_names(self):
        return [row["name"] for row in parsed(self.cli_output("retained", "*").splitlines())]

    def wait_for_pattern(self, pattern):
        self.wait_until(lambda: self.rows("names", name=pattern, kind="pattern"), f"the pattern {pattern}")

    def flood_while_frozen(self, process):
        """Publishes 300 messages, of which a mailbox of 64 KiB holds only the first few."""
        process.send_signal(signal.SIGSTOP)
        for number in range(300):
            self.observer.post(f"site.{number}", "x" * 10_000, publish=True)
        process.send_signal(signal.SIGCONT)


class Publishing(TopicCommandTest):
    def test_a_subscriber_gets_retained_values_and_then_each_publish_once(self):
        before = time.time() * 1000 - 1
        self.assertEqual(self.cli_output("publish", "site.hall", "1", "--retain"), "")
        after = time.time() * 1000
        self.cli_output("publish", "site.yard", "2")
        subscriber = self.start_subscriber("site.*", "*.hall", "site.*", "door", "--count", "6")
        self.cli_output("publish", "site.hall", "-", "--retain", input='3 {"a": null}')
        self.cli_output("publish", "other", "4")
        self.cli_output("publish", "door", "--text", "-", input="open\n\n")
        self.cli_output("publish", 'site."\\é', "--text", "5")
        self.assertEqual((subscriber.wait(), subscriber.stderr),
                         (0, "isoport: subscribed to site.* and 2 more\n"))
        self.assertEqual(parsed(subscriber.lines),
                         [retained("site.hall", 1), live("site.hall", 3), live("site.hall", {"a": None}),
                          live("door", "open"), live("door", ""), live('site."\\é', "5")])
        self.assertTrue(before <= json.loads(subscriber.lines[0])["published_ms"] <= after)
        self.assertEqual(parsed(self.cli_output("retained", "*").splitlines()),
                         [retained("site.hall", {"a": None})])

    def test_a_message_of_the_greatest_depth_fits_in_a_line(self):
        deep = "[" * 30 + "]" * 30
        self.cli_output("publish", "deep", deep, "--retain")
        for command in (["subscribe", "--count=1"], ["retained"], ["retained", "--clear"]):
            self.assertEqual(parsed(self.cli_output(*command, "deep").splitlines()),
                             [retained("deep", json.loads(deep))])

    def test_a_capturing_queue_that_is_full_fails_the_command(self):
        self.cli_output("queue", "create", "upload", "--capture", "site.*", "--max-size", "64KiB")
        line = "x" * 10_000
        result = self.run_cli("publish", "site.hall", "--text", "-", input=f"{line}\n" * 20)
        [queue] = self.rows("queues")
        self.assert_error(result, 1, "full", "upload", f"({queue['waiting']} messages were accepted)")
        self.assert_error(self.run_cli("publish", "site.hall", "--text", line), 1, "full", "upload")

    def test_what_cannot_be_a_topic_is_refused(self):
        port = self.observer.open("single")
        for arguments, code, words in [
            (["publish", "single", "1"], "invalid", "not a topic"),
            (["publish", "single", "-"], "invalid", "(0 messages were accepted)"),
            (["publish", port, "1"], "invalid", "goes to a name"),
            (["publish", "site.*", "1"], "invalid", "site.*"),
            (["publish", "a", f'{{"$port": {port}}}', "--retain"], "invalid", "port"),
            (["subscribe", "a.*", "single"], "exists", "single"),
            (["subscribe", "a b*"], "invalid", "white space"),
            (["retained", "a b*", "--clear"], "invalid", "white space"),
            (["listen", "site.*"], "invalid", "a pattern needs --topic"),
            (["serve", "site.*", "--pool", "--", "cat"], "invalid", "a pattern needs --topic"),
        ]:
            with self.subTest(arguments):
                self.assert_error(self.run_cli(*arguments, input="1"), 1, code, words)


class Subscribing(TopicCommandTest):
    def test_every_miss_is_on_a_line_even_if_no_message_follows(self):
        self.start_daemon(mailbox_size="64KiB", message_size="16KiB")
        subscriber = self.start_subscriber("site.*")
        self.flood_while_frozen(subscriber)
        self.wait_until(lambda: sum(("message" in row) + row.get("missed", 0)
                                    for row in parsed(subscriber.lines)) == 300, "every message or its miss")
        last = parsed(subscriber.lines)[-1]
        self.assertEqual((last["name"], set(last)), ("site.*", {"name", "missed"}))
        self.assertEqual(subscriber.stop(), -signal.SIGTERM)
        self.assertEqual(subscriber.stderr, "isoport: subscribed to site.*\n")

    def test_after_a_restart_it_subscribes_again_and_prints_the_current_values(self):
        subscriber = self.start_subscriber("site.*", "door", "--count", "2")
        subscriber.send_signal(signal.SIGSTOP)
        self.daemon.kill()
        self.start_daemon()
        self.retain({"door": 1})
        subscriber.send_signal(signal.SIGCONT)
        subscriber.wait_for_output("is subscribed to site.* and 1 more again")
        self.cli_output("publish", "site.hall", "2")
        self.assertEqual((subscriber.wait(), parsed(subscriber.lines)),
                         (0, [retained("door", 1), live("site.hall", 2)]))

    def test_it_names_the_subscription_that_it_has_lost(self):
        subscriber = self.start_subscriber("site.*", "door")
        self.restart_daemon_and_take("door", subscriber)
        self.assertEqual(subscriber.wait(), 1)
        self.assertIn("isoport: exists: lost the subscription to door on reconnecting", subscriber.stderr)

    def test_it_exits_without_a_word_when_its_reader_goes(self):
        subscriber = self.start_subscriber("*", stdout=subprocess.PIPE)
        subscriber.popen.stdout.close()
        self.assertEqual((subscriber.wait(), subscriber.stderr), (1, "isoport: subscribed to *\n"))

    @pytest.mark.scale
    def test_it_is_subscribed_while_a_large_snapshot_waits_for_its_reader(self):
        self.start_daemon(mailbox_size="256KiB", message_size="16KiB")
        names = [f"site.{number:05}" for number in range(20_000)]
        self.retain(dict.fromkeys(names, 0))
        others = [f"other.{number}.*" for number in range(100)]
        subscriber = self.start_subscriber("site.*", *others, f"--count={len(names) + 1}",
                                           stdout=subprocess.PIPE)
        self.cli_output("publish", "other.99.a", "1")
        with subscriber.popen.stdout as pipe:
            self.assertEqual(parsed(pipe), [*(retained(name, 0) for name in names), live("other.99.a", 1)])
        self.assertEqual(subscriber.wait(), 0)


class Hints(TopicCommandTest):
    def test_a_wildcard_of_another_broker_is_a_literal_name_and_the_pattern_is_shown(self):
        for name, pattern in [("site/#", "'site/*'"), ("site/+/t", "'site/*/t'"), ("site.>", "'site.*'"),
                              ("#", "'*'"), ("it's/+/#", r"'it'\''s/*/*'")]:
            hint = (f"isoport: {name} is a literal name, since only * is a wildcard; "
                    f"you may mean the pattern {pattern}\n")
            self.retain({name: 1})
            result = self.run_cli("retained", name)
            self.assertEqual((result.returncode, result.stderr, parsed(result.lines)),
                             (0, hint, [retained(name, 1)]))
        for command in (["subscribe", "--count=1"], ["listen", "--topic", "--count=1"]):
            result = self.run_cli(*command, name)
            self.assertEqual((result.returncode, len(result.lines)), (0, 1))
            self.assertTrue(result.stderr.startswith(hint), result)
        self.start_cli("serve", name, "--topic", "--", "true").wait_for_output(hint)
        self.assertRegex(self.run_cli("retained", "a.*.>").stderr, r"the > in .* is literal.* 'a\.\*\.\*'\n")
        for name in ("c++", "c#", "a+b/#1", "a->b", "site/*"):
            self.assertEqual(self.run_cli("retained", name).stderr, "")

    def test_a_capture_with_a_wildcard_of_another_broker_gets_a_warning(self):
        self.need_daemon()
        result = self.run_cli("queue", "create", "work", "--capture", "c++", "--capture", "site/#")
        self.assertEqual((result.returncode, result.stderr.count("\n")), (0, 1), result)
        self.assertIn("site/# is a literal name", result.stderr)
        path = self.write_file("isoport.json", json.dumps({"queues": {"up": {"capture": ["c++", "a/+/#"]}}}))
        result = self.run_program(ISOPORTD, "--config", str(path), "--check")
        self.assertEqual((result.returncode, result.stderr.count("\n")), (0, 1), result)
        self.assertIn('queues.up.capture[1]: the + in "a/+/#" is literal', result.stderr)

    def test_a_pattern_that_the_shell_has_expanded_gets_advice(self):
        self.need_daemon()
        self.write_file("site.conf", "")
        self.write_file("site.log", "")
        for words, status in [("subscribe site.* --count 0", 0), ("retained site.c* --clear", 0),
                              ("retained site.* --clear", 2), ("listen --topic site.*", 2)]:
            result = self.run_program("sh", "-c", f'"$0" {words}', ISOPORT)
            self.assertEqual((result.returncode, result.stderr.count("it in quotes")), (status, 1), result)


class Retained(TopicCommandTest):
    def test_values_are_printed_and_cleared_across_pages(self):
        self.start_daemon(mailbox_size="64KiB", message_size="16KiB")
        values = {f"site.{number:03}": "x" * 200 for number in range(500)}
        self.retain({"other": 1, **values})
        for options in ([], ["--clear"]):
            result = self.run_cli("retained", "site.*", *options)
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            self.assertEqual(parsed(result.lines), [retained(*item) for item in values.items()])
        self.assertEqual(self.retained_names(), ["other"])
        for options, said in [([], ""), (["--clear"], "isoport: cleared nothing: this daemon keeps no "
                                                      "retained value that matches site.*\n")]:
            result = self.run_cli("retained", "site.*", *options)
            self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "", said))

    def test_clearing_stops_when_its_output_fails_and_says_how_far_it_got(self):
        self.retain({f"site.{number}": "x" * 1000 for number in range(1000)})
        with open("/dev/full", "wb") as full:
            result = self.run_cli("retained", "*", "--clear", stdout=full)
        self.assertEqual(result.returncode, 1)
        cleared = int(re.search(r"cleared (\d+) values, .* others may remain", result.stderr)[1])
        self.assertLess(cleared, 1000)
        self.assertEqual(len(self.retained_names()), 1000 - cleared)


class Looking(TopicCommandTest):
    def test_inspect_shows_subscribers_and_points_to_a_retained_value(self):
        self.start_subscriber("site.*", "door")
        self.retain({"site.hall": 1})
        for name, title in [("site.*", "the pattern site.*"), ("door", "the name door: topic")]:
            self.assertRegex(self.cli_output("inspect", name),
                             rf"\A{re.escape(title)}\n\nSubscribers\n  client \d+ \(isoport\)\n\Z")
        self.assert_error(self.run_cli("inspect", "site.hall"), 1, "not_found", "isoport retained")
        self.assertNotIn("retained", self.run_cli("inspect", "site.yard").stderr)

    def test_trace_and_graph_name_the_topic_and_the_retained_values(self):
        trace, graph = self.start_cli("trace", "site.*"), self.start_cli("graph")
        for process in (trace, graph):
            process.wait_for_output("until Ctrl-C")
        self.cli_output("publish", "site.hall", "1", "--retain")
        self.cli_output("subscribe", "site.*", "--count", "1")
        trace.wait_for_output("handled")
        self.assertEqual([process.stop(signal.SIGINT) for process in (trace, graph)], [0, 0])
        self.assertRegex(trace.stdout, r"posted  client .* -> topic site\.hall, #\d+: 1\n")
        self.assertRegex(trace.stdout, r"handled retained value -> client .* at site\.hall in ")
        self.assertRegex(graph.stdout,
                         r'(?s) (h\d+) \[label="retained values".* \1 -> h\d+ \[label="site\.hall')


@needs_root
class Rights(TopicCommandTest, AccessTest):
    def test_clearing_tells_of_values_that_are_hidden_or_denied(self):
        self.start_with(rule(ALICE, send=["a.both", "a.write*"], subscribe=["a.both", "a.read*"]))
        self.retain(dict.fromkeys(["a.both", "a.neither", "a.read", "a.write1", "a.write2"], 1))
        result = self.run_cli_as(ALICE, "retained", "a.*", "--clear")
        self.assertEqual((result.returncode, parsed(result.lines)), (1, [retained("a.both", 1)]))
        self.assertRegex(result.stderr, r"\Aisoport: cleared 2 values that this user may not read\n"
                                        r"isoport: denied: 1 retained value .* not cleared.*`send`.*\n\Z")
        self.assertEqual(self.retained_names(), ["a.neither", "a.read"])


class Serving(TopicCommandTest):
    RECORD = 'echo "${ISOPORT_NAME-none} ${ISOPORT_RETAINED-live} ${ISOPORT_PUBLISHED_MS-now}" >> seen'

    def seen(self, count):
        path = self.folder / "seen"
        self.wait_until(lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} runs")
        return path.read_text().splitlines()

    def test_listen_prints_the_bare_messages_of_a_pattern(self):
        self.retain({"site.hall": 1})
        listener = self.start_cli("listen", "site.*", "--topic", "--count", "2")
        self.wait_for_pattern("site.*")
        self.cli_output("publish", "site.yard", "2")
        self.assertEqual((listener.wait(), listener.lines, listener.stderr), (0, ["1", "2"], ""))

    def test_a_command_learns_the_name_and_whether_the_value_is_retained(self):
        self.environment.update(ISOPORT_NAME="stale", ISOPORT_RETAINED="stale")
        self.retain({"site.hall": 1})
        published_ms = json.loads(self.cli_output("retained", "site.hall"))["published_ms"]
        self.start_cli("serve", "site.*", "--topic", "--", "sh", "-c", self.RECORD)
        self.wait_for_pattern("site.*")
        longest = "site.$(>made)".ljust(255, "x")
        self.cli_output("publish", longest, "2", "--retain")
        self.cli_output("post", self.rows("names", name="site.*")[0]["ports"][0], "3")
        self.assertEqual(self.seen(3),
                         [f"site.hall 1 {published_ms}", f"{longest} live now", "none live now"])
        self.assertFalse(os.path.exists(self.folder / "made"))

    def test_a_command_learns_the_name_of_a_captured_job(self):
        self.cli_output("queue", "create", "upload", "--capture", "site.*")
        self.cli_output("publish", "site.hall", "1", "--retain")
        self.cli_output("post", "upload", "2")
        self.start_cli("serve", "upload", "--pool", "--", "sh", "-c", self.RECORD)
        self.assertEqual(self.seen(2), ["site.hall live now", "upload live now"])

    def test_a_report_of_misses_runs_no_command(self):
        self.start_daemon(mailbox_size="64KiB", message_size="16KiB")
        server = self.start_cli("serve", "site.*", "--topic", "--", "sh", "-c", self.RECORD)
        self.wait_for_pattern("site.*")
        self.flood_while_frozen(server)
        self.wait_until(lambda: self.rows("clients", pid=server.pid, queued=0))
        self.cli_output("publish", "site.last", "1")
        self.wait_until(lambda: self.seen(1)[-1] == "site.last live now", "the last message")
        missed = sum(map(int, re.findall(r"missed (\d+) messages? to site\.\*", server.stderr)))
        self.assertGreater(missed, 0)
        self.assertEqual(len(self.seen(1)) + missed, 301)
