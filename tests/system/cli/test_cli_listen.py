"""listen, in pools and topics and across changes of the daemon."""

import json
import shutil
import signal

import pytest

from access_case import ALICE, AccessTest, needs_root, rule
from cli_case import CommandTest
from config_case import ConfigTest
from harness import ISOPORT

pytestmark = pytest.mark.transport


class Groups(CommandTest):
    def start_members(self, *options):
        members = [self.start_cli("listen", "events", *options) for _ in range(2)]
        self.wait_until(lambda: [len(row["ports"]) for row in self.rows("names")] == [2])
        return members

    def test_each_post_to_a_pool_is_printed_by_one_member(self):
        members = self.start_members("--pool")
        self.cli_output("post", "events", "-", input="".join(f"{n}\n" for n in range(100)))
        self.wait_until(lambda: sum(len(member.lines) for member in members) >= 100)
        self.assertEqual(sorted(int(line) for member in members for line in member.lines), list(range(100)))
        self.assertEqual(self.run_cli("names").lines[1].split()[:3], ["events", "pool", "0"])

    def test_each_post_to_a_topic_is_printed_by_every_member(self):
        members = self.start_members("--topic", "--count", "2")
        self.cli_output("post", "events", "-", input="1 2")
        self.assertEqual([(member.wait(), member.lines) for member in members], [(0, ["1", "2"])] * 2)

    def test_a_subscriber_that_was_frozen_says_how_many_it_missed(self):
        self.start_daemon(mailbox_size="64KiB", message_size="16KiB")
        listener = self.start_listener("events", "--topic")
        listener.send_signal(signal.SIGSTOP)
        for number in range(300):
            self.observer.post("events", [number, "x" * 10_000])
        listener.send_signal(signal.SIGCONT)
        self.wait_until(lambda: self.rows("clients", pid=listener.pid, queued=0))
        self.observer.post("events", "last")
        listener.wait_for_output('"last"\n')
        missed = 301 - len(listener.lines)
        self.assertEqual(listener.stderr,
                         f"isoport: missed {missed} messages to events, since its mailbox was full\n")


class Reconnecting(CommandTest, ConfigTest):
    def test_a_listener_says_that_the_daemon_went_and_holds_its_name_again(self):
        listener = self.start_listener("events", "--count", "2", "--reply", "true")
        self.observer.call("events", 1)
        self.daemon.stop()
        listener.wait_for_output("connecting again")
        self.start_daemon()
        listener.wait_for_output("reconnected")
        self.assertTrue(self.observer.call("events", 2))
        self.assertEqual((listener.wait(), listener.lines), (0, ["1", "2"]))
        self.assertRegex(listener.stderr,
                         r"\Aisoport: disconnected: .* is lost: .*\nisoport: reconnected .* events .*\n\Z")

    def test_a_listener_whose_name_was_taken_meanwhile_fails(self):
        listener = self.start_listener("events")
        self.restart_daemon_and_take("events", listener)
        self.assertEqual(listener.wait(), 1)
        self.assertRegex(listener.stderr, r"\nisoport: exists: lost the name events on reconnecting: .*\n\Z")

    def test_a_message_past_the_limits_that_it_was_told_does_not_break_the_connection(self):
        self.start_configured({"limits": {"message_size": "16KiB", "mailbox_size": "64KiB"}})
        listener = self.start_listener("events", "--count", "3", "--reply", "true")
        self.reload({"limits": {"message_size": "2MiB", "mailbox_size": "8MiB"}})
        large = "x" * 1_000_000
        sender = self.connect()
        sender.post("events", large)
        self.assertTrue(sender.call("events", large))
        self.reload({"limits": {"message_size": "4KiB", "mailbox_size": "16KiB"}})
        self.assertTrue(sender.call("events", 1))
        self.assertEqual((listener.wait(), listener.stderr), (0, ""))
        self.assertEqual([json.loads(line) for line in listener.lines], [large, large, 1])


@needs_root
class Rights(AccessTest):
    def test_a_listener_that_the_next_daemon_does_not_allow_fails(self):
        program = shutil.copy(ISOPORT, self.folder)
        for rules in ([rule(ALICE, own=["other"])], []):
            self.start_with(rule(ALICE, own=["events"]))
            listener = self.start_program(program, "listen", "events", user=ALICE.uid, group=ALICE.gid)
            self.wait_for_name("events")
            self.daemon.stop()
            self.start_with(*rules)
            self.assertEqual(listener.wait(), 1)
            self.assertRegex(listener.stderr, r"\nisoport: denied: lost the name events .*\n\Z")
            self.daemon.stop()
