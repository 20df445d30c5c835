"""isoport graph, as Graphviz reads it."""

import json
import shutil
import signal
import unittest

from trace_case import HOSTILE, TraceTest


@unittest.skipUnless(shutil.which("dot"), "Graphviz is not installed")
class Graph(TraceTest):
    def edges(self, source):
        """(first line of the tail, first line of the head): the edge's lines, all as they would be drawn."""
        result = self.run_program("dot", "-Tjson", input=source)
        self.assertEqual((result.returncode, result.stderr), (0, ""), source)
        graph = json.loads(result.stdout)

        def lines(item):
            return [step["text"] for step in item["_ldraw_"] if step["op"] == "T"]

        return {tuple(lines(graph["objects"][edge[end]])[0] for end in ("tail", "head")): lines(edge)
                for edge in graph.get("edges", [])}

    def test_nothing_sent_is_an_empty_graph(self):
        self.assertEqual(self.edges(self.cli_output("graph", "--for", "1ms")), {})

    def test_it_counts_what_reaches_each_member_and_what_is_refused(self):
        sender = self.connect("sender")
        for name in ("one", "two"):
            member = self.connect(name)
            member.request("register", name="news", port=member.open(), kind="topic")
        _, port = self.holder("direct")
        graph = self.start_following("graph")
        for to in ("news", "news", port, "nwes"):
            sender.result(sender.start_post(to, 1))
        self.assertEqual(self.edges(self.interrupt(graph).stdout), {
            ("sender", "one"): ["news", "2 messages"], ("sender", "two"): ["news", "2 messages"],
            ("sender", "direct"): ["1 message"], ("sender", "nwes"): ["1 refused"]})

    def test_counts_are_exact_however_far_the_command_falls_behind(self):
        self.throttled("sink")
        sender, graph = self.connect("sender"), self.start_following("graph")
        self.flood(sender, "sink", 1000)
        graph.send_signal(signal.SIGSTOP)
        self.flood(sender, "sink", 20_000)
        graph.send_signal(signal.SIGCONT)
        self.assertEqual(self.edges(self.interrupt(graph).stdout),
                         {("sender", "sink"): ["sink", "21000 messages"]})

    def test_other_peoples_text_stays_text(self):
        sender, graph = self.connect(HOSTILE), self.start_following("graph")
        sender.result(sender.start_post('"\\G&amp;\\', 1))
        self.assertEqual(list(self.edges(self.interrupt(graph).stdout)),
                         [('a"];\\N&lt;\\x1b[31m\\n\\u202e\\', '"\\G&amp;\\')])
        self.assert_inert(graph.stdout)
