"""When an allocation fails in a publish or a subscription, the client gets an error or the right result, and
a subscriber is told of whatever it does not get."""

from typing import Any

import pytest

import wire
from test_failing_daemon import TEXT, Serving

pytestmark = pytest.mark.asan

# A snapshot of these takes several portions. The large ones share their payload with their copies.
VALUES = {f"site.{index}": TEXT * (40 if index % 2 else 1) for index in range(8)}


class Topics(Serving):
    def restore(self) -> None:
        self.read_values(self.observer, clear=True)

    def retain_values(self, _: object = None) -> None:
        for name, value in VALUES.items():
            self.observer.post(name, value, retain=True)

    def read_values(self, client: wire.Client, **params: Any) -> dict[str, Any]:
        values, after = {}, None
        while True:
            page = client.request("retained", name="site.*", after=after, **params)
            values.update((row["name"], wire.decode(row["encoded"])) for row in page["rows"])
            if (after := page["next"]) is None:
                return values

    def subscribe(self, client: wire.Client, *patterns: str) -> None:
        port = client.open()
        for pattern in patterns:
            client.request("register", name=pattern, port=port, kind="topic")

    def receive_until(self, client: wire.Client, name: str) -> list[wire.Delivery]:
        deliveries = [client.receive()]
        while deliveries[-1].info["name"] != name:
            deliveries.append(client.receive())
        return deliveries

    def test_a_snapshot_waits_for_memory_and_is_whole(self) -> None:
        def path(client: wire.Client, _: None) -> None:
            self.subscribe(client, "site.1", "site.*", "*e.*")
            deliveries = [client.receive() for _ in VALUES]
            self.assertEqual({each.info["name"]: each.message for each in deliveries}, VALUES)
            self.assertTrue(all(each.info["retained"] for each in deliveries))
        self.check(path, self.retain_values)

    def test_exactly_the_confirmed_publishes_are_retained_and_each_is_delivered_or_missed(self) -> None:
        def trial(failing: Any) -> Any:
            self.restore()
            subscriber, client, confirmed = self.client(), self.client(), []
            self.subscribe(subscriber, "site.*")
            publishes = [("site.a", TEXT), ("site.b", TEXT * 40), ("site.a", TEXT * 40), ("site.b", TEXT)]

            def path() -> None:
                for name, value in publishes:
                    client.post(name, value, retain=True)
                    confirmed.append((name, value))

            with failing:
                error = self.error_of(path)
            # A client that is disconnected has not been told about its last publish.
            possible = [confirmed, publishes[:len(confirmed) + 1]][:1 + (error == "disconnected")]
            values = self.read_values(self.observer)
            self.assertIn(values, map(dict, possible))

            def count() -> None:
                self.observer.post("site.end", None, publish=True)
                deliveries = self.receive_until(subscriber, "site.end")
                total = len(deliveries) - 1 + sum(each.info.get("missed", 0) for each in deliveries)
                self.assertIn((total, values), [(len(each), dict(each)) for each in possible])

            error = self.error_of(count) or error
            self.close_clients()
            return error
        self.sweep(trial, draws=6)

    def test_a_value_that_is_replaced_during_a_snapshot_comes_first_or_is_missed(self) -> None:
        def prepare(subscriber: wire.Client) -> None:
            self.retain_values()
            subscriber.request("throttle", on=True)
            self.subscribe(subscriber, "site.*")

        def trial(failing: Any) -> Any:
            self.restore()
            subscriber, client = self.client(), self.client()
            prepare(subscriber)
            replaced = "site.6", "site.7"

            def path() -> None:
                for name in replaced:
                    client.post(name, "new", retain=True)

            with failing:
                error = self.error_of(path)
            published = [(name, "new") for name, value in self.read_values(self.observer).items()
                         if value == "new"]
            due = [*VALUES.items(), *published]
            self.observer.post("site.end", None, publish=True)
            subscriber.request("throttle", on=False)
            deliveries = self.receive_until(subscriber, "site.end")
            got = [(each.info["name"], each.message) for each in deliveries[:-1]]
            self.assertCountEqual(got, [each for each in due if each in got or not self.plan.has_struck])
            self.assertEqual([each.info.get("retained", False) for each in deliveries[:-1]],
                             sorted((value != "new" for _, value in got), reverse=True))
            self.assertEqual(len(got) + sum(each.info.get("missed", 0) for each in deliveries), len(due))
            self.close_clients()
            return error
        self.sweep(trial, draws=6)

    def test_reading_and_clearing(self) -> None:
        def path(client: wire.Client, _: None) -> None:
            self.assertEqual(self.read_values(client), VALUES)
            self.assertEqual(self.read_values(client, clear=True), VALUES)
            self.assertEqual(self.read_values(client), {})
        self.check(path, self.retain_values)
