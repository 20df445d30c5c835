"""Filters, orders and limits of listings, on the wire."""

import json
import re
from typing import Any

import wire
from access_case import ALICE, AccessTest, needs_root, rule
from harness import SOURCE
from protocol_case import ECHO, ProtocolTest

PAGE_ROWS = 256


def pages(client: wire.Client, listing: str, **params: Any) -> list[list]:
    found, cursor = [], None
    while not found or cursor is not None:
        page = client.request(listing, cursor=cursor, **params)
        found.append(page["rows"])
        cursor = page["next"]
    return found


def values(client: wire.Client, listing: str, key: str, **params: Any) -> list:
    return [row[key] for page in pages(client, listing, **params) for row in page]


def request_all(client: wire.Client, method: str, all_params: list[dict]) -> list:
    return [client.value(id) for id in [client.start_request(method, **params) for params in all_params]]


class Filters(ProtocolTest):
    def test_a_text_is_matched_whole_and_a_star_is_any_run_of_characters(self):
        labels = ["job", "job1", "a job", "jojob", "j?b", "温度", "a=b", "aba"]
        request_all(self.observer, "open", [{"label": label} for label in labels] + [{}])
        for clause, expected in {
            "label=job": ["job"], "label == job": ["job"], "label=job*": ["job", "job1"],
            "label=*job": ["job", "a job", "jojob"], "label=j*o*o*b": ["jojob"], "label=j?b": ["j?b"],
            "label=温*": ["温度"], "label=a=b": ["a=b"], "label=ab*ba": [], "label=JOB": [],
            "label=**": labels, "label=": [None], "label!=": labels, "label!=*b*": ["温度", None],
        }.items():
            with self.subTest(clause):
                self.assertCountEqual(values(self.observer, "ports", "label", filter=clause), expected)

    def test_numbers_compare_and_every_clause_must_hold(self):
        client = self.connect()
        client.request("throttle", on=True)
        ports = [client.open() for _ in range(4)]
        for queued, port in enumerate(ports):
            for _ in range(queued):
                client.post(port, None)
        for clauses, expected in [("queued=2", [2]), ("queued!=2", [0, 1, 3]), ("queued<2", [0, 1]),
                                  ("queued<=2", [0, 1, 2]), ("queued > 2", [3]), ("queued>=2", [2, 3]),
                                  (["queued>0", "queued<3"], [1, 2]), (f"id={ports[1]}", [1]),
                                  ("queued=", []), ([], [0, 1, 2, 3]), ({}, [0, 1, 2, 3]),
                                  (None, [0, 1, 2, 3])]:
            with self.subTest(clauses):
                self.assertCountEqual(values(client, "ports", "queued", filter=clauses), expected)

    def test_sizes_and_times_take_units_and_flags_are_true_or_false(self):
        self.spawn(self.observer, 'kept = ("x"):rep(2 << 20)' + ECHO, name="large")
        self.spawn(self.observer, ECHO.replace('"echo"', '"other"'), name="small")
        for clause, expected in {"memory>1.5MiB": ["large"], "memory<1048576": ["small"], "cpu_ms>1h": [],
                                 "configured=true": [], "configured=false": ["large", "small"]}.items():
            with self.subTest(clause):
                self.assertCountEqual(values(self.observer, "isolates", "name", filter=clause), expected)

    def test_a_list_matches_if_any_item_does(self):
        client = self.connect()
        both, one, none = client.open("a"), client.open("c"), client.open()
        client.request("register", name="b", port=both, kind="pool")
        for clause, expected in {"names=a": [both], "names=b": [both], "names!=b": [one, none],
                                 "names=": [none], "names=*": [both, one]}.items():
            with self.subTest(clause):
                self.assertCountEqual(values(client, "ports", "id", filter=clause), expected)
        self.assertCountEqual(values(client, "names", "name", filter=f"ports={both}"), ["a", "b"])

    def test_a_bad_query_is_invalid_and_says_what_would_do(self):
        for listing, params, words in [
            ("names", {"filter": "nmae=a"}, ['"nmae"', "name, kind, ports, queued"]),
            ("clients", {"sort": "-memory"}, ['"memory"', "pid, uid, transport"]),
            ("names", {"response": ["id"]}, ['"id"', "name, kind"]),
            ("names", {"response": ["name"] * 18}, ["17 keys"]),
            ("names", {"filter": "worker"}, ['"worker"', "= != < <= > >="]),
            ("names", {"filter": "name!a"}, ["= != < <= > >="]),
            ("names", {"filter": ""}, ["= != < <= > >="]),
            ("names", {"filter": "name>a"}, ["only = and !="]),
            ("names", {"filter": "ports>1"}, ["only = and !="]),
            ("names", {"filter": "queued>"}, ["whole number"]),
            ("names", {"filter": "queued>-1"}, ["whole number"]),
            ("names", {"filter": f"queued>{2**64}"}, ["too large"]),
            ("names", {"filter": "name=" + "é" * 128}, ["255 bytes"]),
            ("names", {"filter": "name=a\0"}, ["NUL"]),
            ("names", {"filter": ["name=a"] * 17}, ["16 filters"]),
            ("names", {"filter": {"name": "a"}}, ["filter", "array"]),
            ("names", {"filter": ["name=a", 1]}, ["filter", "array"]),
            ("isolates", {"filter": "memory>1MB"}, ["8MiB"]),
            ("isolates", {"filter": "configured=yes"}, ["true", "false"]),
            ("names", {"sort": "ports"}, ["list"]),
            ("names", {"sort": ""}, ["name, kind"]),
            ("names", {"limit": 0}, ["1 or more"]),
        ]:
            with self.subTest(json.dumps(params)), self.refused("invalid", *words):
                self.observer.request(listing, **params)


class Orders(ProtocolTest):
    def test_digits_sort_by_value_ties_by_id_and_nil_comes_last_either_way(self):
        ten, two, unlabelled, *twins = request_all(
            self.observer, "open", [{"label": label} for label in ("w10", "w2", None, "a", "a", "a")])
        twins.sort()
        self.assertEqual(values(self.observer, "ports", "id", sort="label"), [*twins, two, ten, unlabelled])
        self.assertEqual(values(self.observer, "ports", "id", sort="-label"), [ten, two, *twins, unlabelled])

    def test_the_best_of_all_are_among_the_best_of_each_page(self):
        ports = request_all(self.observer, "open", [{}] * (3 * PAGE_ROWS - 20))
        found = [[row["id"] for row in page] for page in pages(self.observer, "ports", sort="-id", limit=7)]
        self.assertEqual([len(page) for page in found], [7, 7, 7])
        self.assertEqual(found, [sorted(page, reverse=True) for page in found])
        self.assertEqual(sorted(sum(found, []))[-7:], sorted(ports)[-7:])

    def test_without_an_order_a_limit_only_shortens_the_pages(self):
        ports = request_all(self.observer, "open", [{}] * 10)
        found = pages(self.observer, "ports", limit=4)
        self.assertEqual([len(page) for page in found], [4, 4, 2])
        self.assertCountEqual([row["id"] for page in found for row in page], ports)

    def test_response_makes_each_row_an_array_of_those_values(self):
        port = self.observer.open("a")
        self.assertEqual(pages(self.observer, "names", response=["ports", "name"]), [[[[port], "a"]]])


class FromLua(ProtocolTest):
    def test_the_script_in_the_manual_finds_the_largest_across_pages(self):
        page = (SOURCE / "docs/listings.md").read_text()
        [script] = re.findall(r"```lua\n(.*?)```", page, re.S)
        request_all(self.observer, "spawn", [
            {"path": "/worker.lua", "name": f"worker{number}",
             "source": f'kept = ("x"):rep({number * (number < 5)} << 18) require("isoport").port(print)'}
            for number in range(PAGE_ROWS + 50)])
        self.assertEqual([line.split()[0] for line in self.lua_lines(script, "--grant", "inspect")],
                         ["worker4", "worker3", "worker2"])


class Bounds(ProtocolTest):
    def test_a_page_looks_at_a_bounded_number_of_rows_whatever_matches(self):
        request_all(self.observer, "open", [{}] * (3 * PAGE_ROWS + 1))
        self.assertEqual(pages(self.observer, "ports", filter="label=absent"), [[]] * 4)

    def test_what_is_no_row_counts_against_a_page_too(self):
        waiter = self.connect()
        for number in range(PAGE_ROWS + 1):
            waiter.start_request("lookup", name=f"absent{number}", wait_ms=-1)
        self.settle(waiter)
        self.assertEqual(pages(self.observer, "names"), [[], []])

    def test_a_long_list_is_cut_and_says_so_but_a_filter_sees_all_of_it(self):
        client = self.connect()
        ports = request_all(client, "open", [{}] * 1100)
        request_all(client, "register", [{"name": "news", "port": port, "kind": "topic"} for port in ports])
        request_all(client, "register", [{"name": f"n{n}", "port": ports[0]} for n in range(1100)])
        self.assertEqual(values(client, "names", "ports", filter=f"ports={ports[-1]}"),
                         [ports[:1000] + ["and more"]])
        [names] = values(client, "ports", "names", filter="names=n1099")
        self.assertEqual((len(names), names[-1]), (1001, "and more"))
        self.assertCountEqual(values(client, "ports", "id", filter="names=news"), ports)


@needs_root
class HiddenIds(AccessTest):
    def setUp(self):
        super().setUp()
        self.start_with(rule(ALICE, inspect=True, send=["open*"]))
        self.viewer = self.connect_as(ALICE)

    def test_no_filter_or_order_tells_of_an_id_that_the_viewer_may_not_see(self):
        shown, hidden = self.observer.open("open"), self.observer.open("secret")
        self.observer.request("register", name="crew", port=hidden, kind="pool")
        for clause, expected in {f"id={hidden}": [], "id>0": [shown], f"id<{2**63}": [shown], "id=": [None],
                                 f"id!={hidden}": [shown, None]}.items():
            self.assertCountEqual(values(self.viewer, "ports", "id", filter=clause), expected, clause)
        self.assertEqual(values(self.viewer, "names", "name", filter=f"ports={hidden}"), [])
        self.assertEqual(values(self.viewer, "names", "name", filter=f"ports={shown}"), ["open"])

        request_all(self.observer, "open", [{"label": f"p{number}"} for number in range(30)])
        unsorted = values(self.viewer, "ports", "label", filter="id=")
        for sort in ("id", "-id", "queued"):
            self.assertEqual(values(self.viewer, "ports", "label", filter="id=", sort=sort), unsorted)

    def test_a_name_that_the_viewer_may_send_to_shows_its_port_however_many_it_has(self):
        port = self.observer.open()
        names = [f"secret{number}" for number in range(50)] + ["open"]
        request_all(self.observer, "register", [{"name": name, "port": port} for name in names])
        self.assertEqual(values(self.viewer, "names", "ports", filter="name=open"), [[port]])
