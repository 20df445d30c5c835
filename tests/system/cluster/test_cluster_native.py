"""A native module that exchanges messages with another node."""

from cluster_case import ClusterTest
from native_case import WithProbe, packed
from wire import FOREVER, port_value


class Modules(WithProbe, ClusterTest):
    def setUp(self):
        super().setUp()
        self.a, self.b = self.start_two()
        self.boss, self.far = self.a.serving("boss"), self.b.serving("far")
        self.boss.request("spawn", path=str(self.module), message=["serve", "probe"])

    def do(self, *command):
        return self.far.call("probe@a", command, timeout_ms=FOREVER)

    def test_it_posts_and_calls_in_order_and_hears_of_a_refusal(self):
        self.do("all", ["post", "far@b", packed(1)], ["call", "far@b", packed(2), FOREVER],
                ["post", "far@b", packed(3)])
        deliveries = [self.far.receive() for _ in range(3)]
        self.assertEqual([each.message for each in deliveries], [1, 2, 3])
        self.far.reply(deliveries[1], "answer")
        self.expect("result", status="ok", data="answer")
        self.do("all", ["on_refused"], ["post", "nobody@b", packed(1)])
        self.expect("refused", status="not_found", name="nobody@b")
        self.b.daemon.stop()
        self.a.wait_to_see("b", state="down")
        with self.refused("failed", "unreachable"):
            self.boss.call("probe", ["post", "far@b", packed(4)])

    def test_it_awaits_a_name_and_watches_its_port(self):
        with self.refused("failed", "isom_await_name"):
            self.do("lookup", "far@b")
        self.expect("lookup", ticket=self.do("await_name", "far@b", 0), status="ok", port=self.far.port)
        for wait in (0, 1):
            self.expect("lookup", ticket=self.do("await_name", "late@b", wait), status="timeout")
        self.do("watch", self.far.port, self.do("open"))
        self.far.request("close", port=self.far.port)
        self.expect("message", data={"closed": port_value(self.far.port), "reason": "closed"})

    def test_ports_cross_both_ways_and_a_remote_sender_has_no_uid(self):
        own, theirs = self.do("open"), self.far.open()
        self.do("post", "far@b", packed(port_value(own)))
        self.far.post(self.far.receive().message, port_value(theirs))
        self.expect("message", port=own, uid=-1, pid=-1, sender=self.a.sees("b")["id"])
        self.do("post", theirs, packed("back"))
        self.assertEqual(self.far.receive()[::4], (theirs, "back"))
