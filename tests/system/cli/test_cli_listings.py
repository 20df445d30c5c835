"""ports, names, isolates, clients and status."""

import json
import os

from cli_case import CommandTest
from harness import ISOPORTD


class Listings(CommandTest):
    def listing(self, command):
        return json.loads(self.cli_output(command, "--json"))

    def test_an_empty_listing_is_its_headings_or_an_empty_array(self):
        self.assertEqual(self.cli_output("names"), "name  kind  queued  ports\n")
        self.assertEqual(self.cli_output("isolates").split(),
                         "id name group runtime state memory queued cpu_ms restarts".split())
        self.assertEqual(self.cli_output("ports", "--json"), "[]\n")

    def test_a_table_is_sorted_and_aligned_by_the_width_of_its_characters(self):
        owner = self.connect()
        port = {name: owner.open(name) for name in ["温度計です", "job10", "e\u0301te\u0301", "job2"]}
        self.assertEqual(self.run_cli("names", env={"LC_ALL": "C"}).lines, [
            "name        kind    queued  ports",
            "e\u0301te\u0301         single       0  %d" % port["e\u0301te\u0301"],
            "job2        single       0  %d" % port["job2"],
            "job10       single       0  %d" % port["job10"],
            "温度計です  single       0  %d" % port["温度計です"],
        ])

    def test_a_listing_has_every_page_and_exact_ids(self):
        owner = self.connect()
        requests = [owner.start_request("open") for _ in range(3000)]
        ports = sorted(owner.value(request) for request in requests)
        self.assertIsNotNone(owner.request("ports")["next"], "one page holds them all, so open more")
        self.assertEqual([row["id"] for row in self.listing("ports")], ports)
        self.assertEqual([int(line.split()[0]) for line in self.run_cli("ports").lines[1:]], ports)

    def test_a_port_is_listed_with_its_owner_and_names(self):
        owner = self.connect("gateway")
        port = owner.request("open", label="inbox")
        owner.request("register", name="front", port=port)
        self.assertEqual([line.split() for line in self.run_cli("ports").lines], [
            ["id", "owner", "owner_name", "label", "names", "queued", "received"],
            [str(port), str(owner.hello["id"]), "gateway", "inbox", "front", "0", "0"],
        ])
        self.assertEqual(self.listing("ports"), owner.rows("ports"))

    def test_the_text_of_others_is_escaped(self):
        text = "a\x1b[2J\n\x9bb"
        self.connect(text).request("open", label=text)
        for command in ("clients", "ports"):
            self.assertIn("a\\x1b[2J\\n\\u009bb", self.cli_output(command))
            self.assertIn("a\\u001b[2J\\n\\u009bb", self.cli_output(command, "--json"))

    def test_clients_are_listed_with_their_pid_and_uid(self):
        listener = self.start_listener("events")
        [row] = [row for row in self.listing("clients") if row["pid"] == listener.pid]
        self.assertEqual((row["name"], row["uid"]), ("isoport", os.getuid()))

    def test_status_is_one_object(self):
        self.connect().open()
        [line] = self.run_cli("status").lines
        status = json.loads(line)
        self.assertEqual((status["socket"], status["pid"], status["ports"], status["clients"]),
                         (self.socket_path, self.daemon.pid, 1, 2))


class Queries(CommandTest):
    def column(self, key, *arguments):
        headings, *rows = [line.split() for line in self.cli_output(*arguments).splitlines()]
        return [row[headings.index(key)] for row in rows]

    def test_filters_an_order_and_a_limit_work_together(self):
        for name, mebibytes in {"worker1": 2, "worker2": 4, "worker3": 3, "worker4": 0, "other": 5}.items():
            self.spawn_lua(f"""
                kept = ("x"):rep({mebibytes} << 20)
                require("isoport").port(print)
            """, "--name", name)
        query = ["isolates", "--filter", "name=worker*", "--filter", "memory>1MiB"]
        self.assertEqual(self.column("name", *query), ["worker1", "worker2", "worker3"])
        self.assertEqual(self.column("name", *query, "--sort", "-name", "--limit", 2), ["worker3", "worker2"])
        self.assertEqual(self.column("name", *query, "--limit", 1), ["worker1"])
        sizes = [row["memory"] for row in json.loads(self.cli_output("isolates", "--sort=-memory", "--json"))]
        self.assertEqual((len(sizes), sizes), (5, sorted(sizes, reverse=True)))

    def test_a_limit_gives_the_first_rows_of_the_whole_order_across_pages(self):
        owner = self.connect()
        requests = [(f"p{n % 700}", owner.start_request("open", label=f"p{n % 700}")) for n in range(2100)]
        rows = sorted((-int(label[1:]), owner.value(request)) for label, request in requests)
        for limit in (1, 10, 600, 5000):
            self.assertEqual(self.column("id", "ports", "--sort", "-label", "--limit", limit),
                             [str(port) for _, port in rows[:limit]])

    def test_isolates_that_are_not_running_come_last_by_name(self):
        self.write_lua('require("isoport").port(print)', "idle.lua")
        names = [f"job{number}" for number in range(8, 14)]
        config = {"isolates": {name: {"script": "idle.lua"} for name in names}}
        self.launch_daemon(ISOPORTD, "--config", self.write_file("isoport.json", json.dumps(config)),
                           "--socket", self.socket_path)
        for name in names[:-1]:
            self.cli_output("stop", name)
        expected = names[-1:] + names[:-1]
        self.assertEqual(self.column("name", "isolates"), expected)
        self.assertEqual(self.column("name", "isolates", "--limit", 3), expected[:3])
        self.assertEqual(self.column("name", "isolates", "--filter", "id=", "--sort", "cpu_ms"), names[:-1])

    def test_a_key_that_is_filtered_or_sorted_by_gets_a_column(self):
        self.assertEqual(self.cli_output("clients", "--filter", "sent > 5", "--sort", "-received").split(),
                         "id name pid uid transport queued sent received".split())

    def test_a_bad_query_is_wrong_usage_and_says_what_would_do(self):
        for arguments, words in [(["--filter", "mem>1"], ['"mem"', "state, memory, cpu_ms"]),
                                 (["--sort", "-cpu"], ['"cpu"', "cpu_ms"]),
                                 (["--filter", "memory>1M"], ["8MiB"]),
                                 (["--filter", "\x1b[2J"], ["\\x1b[2J"]),
                                 (["--filter", b"name=\xff"], ["UTF-8"]),
                                 (["--limit", "0"], ["1 or more"])]:
            with self.subTest(arguments):
                self.assert_error(self.run_cli("isolates", *arguments), 2, "invalid", *words)
