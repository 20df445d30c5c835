"""The manual's list of NATS permissions, against a server that enforces it."""

import json
import re

from build_tree import SOURCE
from cluster_case import ECHO, ClusterTest
from nats_server import INBOX, Client

MANUAL = (SOURCE / "docs/cluster.md").read_text().partition("### Permissions")[2].partition("\n## ")[0]
ENTRY = MANUAL.split("```")[1]


def listed(verb, entry=ENTRY):
    return json.loads(re.search(rf"{verb}: (\[.*\])", entry)[1])


def without(verb, subject):
    """The manual's entry, less one permission."""
    subjects = listed(verb)
    subjects.remove(subject)
    return re.sub(rf"{verb}: \[.*\]", f"{verb}: {json.dumps(subjects)}", ENTRY)


def settings(kitchen):
    """The node garage has the manual's entry, and plain clients may do anything."""
    users = [kitchen, ENTRY.replace("kitchen", "garage"), "{user: plain, password: secret}"]
    return f"authorization {{users: [{', '.join(user.strip() for user in users)}]}}\nno_auth_user: plain"


class Permissions(ClusterTest):
    def start_user(self, name, **cluster):
        return self.start_node(name, servers=[f"nats://{name}:secret@{self.nats.address}"], **cluster)

    def check_everything_works(self, entry):
        self.start_nats(settings(entry))
        nodes = kitchen, garage = self.join(self.start_user("kitchen"), self.start_user("garage"))
        kitchen.spawn(ECHO)
        self.assertEqual(garage.observer.call("echo@kitchen", 1), 1)
        plain, subscriber = Client(self.nats), garage.serving("news", kind="topic")
        plain.subscribe("isoport.topic.>")
        kitchen.wait_for_topic("news", 1)
        kitchen.observer.post("news", 2)
        self.assertEqual(subscriber.receive().message, 2)
        self.assertEqual([plain.receive().data for _ in range(2)], [b"2", b"\x02"])
        self.assertEqual(plain.request_json("isoport.name.kitchen.json.echo", 3), 3)
        self.assertEqual(plain.request_json("isoport.name.kitchen.json.absent", 4)["error"]["code"],
                         "not_found")
        for node in nodes:
            self.assertEqual(node.daemon.stop(), 0)
            self.assertNotIn("NATS", node.daemon.log)
        self.assertNotIn("Violation", self.nats.process.stderr)

    def test_the_manuals_list_is_enough(self):
        self.check_everything_works(ENTRY)

    def test_allow_responses_can_stand_for_the_reply_subjects(self):
        self.check_everything_works(without("publish", "_INBOX.>").replace("}}", "allow_responses: true}}"))

    def test_the_manuals_table_has_the_same_list(self):
        rows = re.findall(r"^\| (Publish|Subscribe|Publish and subscribe) \| `(.*?)` \|", MANUAL, re.M)
        for verb in "publish", "subscribe":
            self.assertCountEqual([subject.replace("NODE", "kitchen") for verbs, subject in rows
                                   if verb in verbs.lower()], listed(verb))

    def test_each_permission_that_is_missing_is_named_once(self):
        self.start_nats(settings(ENTRY))
        self.start_user("garage")
        for verb in "publish", "subscribe":
            for subject in listed(verb):
                with self.subTest(verb=verb, subject=subject):
                    self.nats.reload(settings(without(verb, subject)))
                    self.check_reported(verb, subject)

    def check_reported(self, verb, subject):
        kitchen, plain = self.start_user("kitchen", topics=["news"]), Client(self.nats)

        def note_after_traffic():
            kitchen.observer.post("news", 1)
            plain.publish("isoport.name.kitchen.json.absent", b"1", INBOX)
            return kitchen.sees("kitchen")["note"]

        pattern = (f'NATS at {self.nats.address} denies this daemon permission to {verb} to ".*", so .*; '
                   f"allow its NATS user to {verb} to .*{re.escape(subject)}")
        self.assertRegex(self.wait_until(note_after_traffic, "a note"), pattern)
        for _ in range(10):
            note_after_traffic()
        self.assertEqual(kitchen.daemon.stop(), 0)
        self.assertEqual(len(re.findall(pattern, kitchen.daemon.log)), 1, kitchen.daemon.log)
        self.assertEqual(kitchen.daemon.log.count("denies"), 1, kitchen.daemon.log)

    def test_denied_messages_are_counted_and_a_later_loss_is_not_blamed_on_them(self):
        self.start_nats(settings(without("publish", "isoport.topic.>")))
        [kitchen] = self.join(self.start_user("kitchen", topics=["news"]))
        for number in range(25):
            kitchen.observer.post("news", number)
        kitchen.wait_to_see("kitchen", lost=50)  # each in both formats
        self.nats.process.kill()
        kitchen.daemon.wait_for_output(f"lost NATS at {self.nats.address}: it closed the connection")

    def test_a_permission_that_is_added_takes_effect_without_a_restart(self):
        self.start_nats(settings(without("subscribe", "isoport.name.kitchen.>")))
        kitchen = self.start_user("kitchen", timeout="240ms")
        kitchen.daemon.wait_for_output("plain NATS clients cannot reach it")
        self.nats.reload(settings(ENTRY))
        receiver, plain = kitchen.serving("sink"), Client(self.nats)
        self.wait_until(lambda: plain.publish("isoport.name.kitchen.json.sink", b"1")
                        or kitchen.sees("kitchen")["received"], "a post to arrive")
        self.assertEqual(receiver.receive().message, 1)
        kitchen.wait_to_see("kitchen", note=None)
