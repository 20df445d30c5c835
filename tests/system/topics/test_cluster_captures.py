"""A queue captures what other nodes publish."""

import pytest

from cluster_case import frozen
from cluster_topic_case import ClusterTopicTest
from nats_server import Client
from wire import port_value


class Captures(ClusterTopicTest):
    def take_jobs(self, node, count):
        worker, jobs = node.serving("log", kind="pool"), []
        for _ in range(count):
            job = worker.receive()
            worker.reply(job, None)
            jobs.append((job.info["name"], job.message))
        return jobs

    @pytest.mark.asan
    def test_a_queue_captures_what_other_nodes_and_plain_clients_publish(self):
        a, b = self.start_two(topics=["site.plain"])
        b.observer.request("queue_create", name="log", capture=["site.*", "alarm"])
        self.wait_for_interest(of=b, on=a)
        with self.refused("not_found", "publish"):
            a.observer.post("alarm", 0)
        self.publish(a, ("site.door", 1), ("alarm.test", 2), ("alarm", 3))
        b.wait_to_see("a", received=2)
        subscriber = self.subscribe(b, "alarm")
        a.wait_for_topic("alarm", 1)
        a.observer.post("alarm", 4)
        self.assert_gets(subscriber, ("alarm", 4))
        subscriber.close()
        a.wait_for_topic("alarm", 0)
        self.publish(a, ("alarm", 5))
        Client(self.nats).publish("isoport.name.a.json.site.plain", b"6")
        self.assertEqual(self.take_jobs(b, 5),
                         [("site.door", 1), ("alarm", 3), ("alarm", 4), ("alarm", 5), ("site.plain", 6)])

        b.observer.request("queue_delete", name="log", force=True)
        self.wait_for_interest(of=b, on=a)
        self.publish(a, ("site.door", 7), ("alarm", 8))
        self.assertEqual(a.sees("b")["sent"], 5)

    def test_what_a_queue_does_not_capture_is_counted_and_logged(self):
        a, b = self.join(self.start_node("a", limits={"mailbox_size": "64KiB"}), self.start_node("b"))
        b.observer.request("queue_create", name="log", capture=["site.*"], max_size=4096)
        b.observer.request("queue_create", name="bulk", capture=["burst"])
        subscriber = self.subscribe(b, "site.*")
        self.wait_for_interest(of=b, on=a)
        for count, (name, value) in enumerate([("site.large", bytes(5000)),
                                               ("site.port", port_value(a.observer.open()))], 1):
            self.publish(a, (name, value))
            self.assert_gets(subscriber, (name, value))
            b.daemon.wait_for_output(f'the queue "log" has not captured 1 message to "{name}" from another')
            self.assertEqual(b.observer.request("status")["refused"], count)

        with frozen(b.daemon):
            for _ in range(180):
                self.publish(a, ("burst", bytes(30_000)))
        b.daemon.wait_for_output('"burst" from another node: the mailbox for this node was full on node "a"')

        def count_stored_and_lost():
            bulk, = (row for row in b.observer.rows("queues") if row["name"] == "bulk")
            return bulk["waiting"] + b.observer.request("status")["refused"] - 2

        self.wait_until(lambda: count_stored_and_lost() == 180, "each publish to be stored or counted")
