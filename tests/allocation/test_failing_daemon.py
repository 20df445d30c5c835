"""When an allocation fails in a running daemon, clients get an error or the right result, and nothing is left
behind. The paths wait only for what is promised, and without a timeout, so a lost answer shows as a hang."""

import os

import pytest

import wire
from access_case import ALICE, Guest, needs_root, rule
from injection import DAEMON, MODULE, InjectionTest, needs_daemon
from wire import FOREVER

pytestmark = [pytest.mark.asan, pytest.mark.transport]

TEXT = "some text " * 20


@needs_daemon
class Serving(InjectionTest):
    config = {"limits": {"mailbox_size": "64KiB", "message_size": "32KiB", "call_timeout": "60s"}}

    def setUp(self):
        super().setUp()
        self.clients = []
        self.addCleanup(self.close_clients)
        self.write_config(self.config)
        self.launch_daemon(DAEMON, "--config", "etc/isoport.json", env=self.plan.environment)

    def client(self, transport=wire.TRANSPORT):
        self.clients.append(wire.Client(self.socket_path, "client", transport=transport))
        return self.clients[-1]

    def close_clients(self):
        while self.clients:
            self.clients.pop().close()

    def holdings(self):
        status = self.status()
        return {"descriptors": len(os.listdir(f"/proc/{self.daemon.pid}/fd")),
                **{key: status[key] for key in ("isolates", "ports", "names", "clients", "memory")}}

    def check(self, path, prepare=lambda client: None, draws=6):
        """Allocations fail in `path`, which gets a client and what `prepare` gave."""
        def trial(failing):
            client = self.client()
            prepared = prepare(client)
            with failing:
                error = self.error_of(lambda: path(client, prepared))
                self.close_clients()
            self.restore()
            try:
                self.wait_until(lambda: all(held <= before[key] for key, held in self.holdings().items()))
            except AssertionError:
                self.assertEqual(self.holdings(), before)
            return error

        self.restore()
        before = self.holdings()
        self.sweep(trial, draws)

    def restore(self):
        """Undoes what does not end with the clients."""

    def spawn(self, client, path, **params):
        return client.request("spawn", path=str(path), linked=True, name="subject", **params)

    def spawn_errands(self, client):
        return self.spawn(client, self.script, grants={
            "files": [str(self.folder)], "listen": ["127.0.0.1:*"], "connect": ["127.0.0.1:*"]})

    def assert_echoes(self, client, name):
        self.assertEqual(client.call(name, TEXT, timeout_ms=FOREVER), TEXT)


class Clients(Serving):
    def start_server(self, _):
        server = self.client()
        server.port = server.open("server")
        return server

    def serve(self, client, calls, error=None):
        """Echoes the client's calls to itself, until all have ended."""
        while not all(call in client.results for call in calls):
            if not client.deliveries:
                client.read_frame()
            elif (delivery := client.receive()).call:
                client.reply(delivery, delivery.message, error)

    def test_connecting_and_moving_to_rings(self):
        def path(*_):
            for transport in ("socket", "shm"):
                self.client(transport).request("sync")
        self.check(path)

    def test_ports_and_names(self):
        def path(client, _):
            lookup = client.start_request("lookup", name="name19", wait_ms=FOREVER)
            ports = [client.open(f"name{index}") for index in range(20)]
            self.assertEqual(client.value(lookup), ports[-1])
            client.request("unregister", name="name0")
            client.request("close", port=client.request("open", label="label"))
        self.check(path)

    def test_posts_and_calls(self):
        def path(client, server):
            client.post("server", TEXT * 100)
            self.assertEqual(server.receive().message, TEXT * 100)
            server.post("server", TEXT)
            self.assertEqual(server.receive().message, TEXT)
            port = client.open()
            for error in (None, {"message": TEXT, "data": TEXT}):
                call = client.start_call(port, TEXT, timeout_ms=FOREVER)
                self.serve(client, [call], error)
                result = client.result(call)
                if result.code == "failed" and "data" not in result.error:
                    raise wire.Refused({**result.error, "message": "no memory for its data"})
                if result.code not in (None, "failed"):
                    raise wire.Refused(result.error)
                self.assertEqual(result.error["data"] if error else result.value, TEXT)
        self.check(path, self.start_server)

    def test_waiting_for_room_and_bouncing(self):
        def path(client, server):
            server.request("throttle", on=True)
            bounce = client.open()
            posts = [client.start_post("server", TEXT * 100, bounce=bounce, timeout_ms=FOREVER)
                     for _ in range(6)]
            call = client.start_call("server", TEXT, timeout_ms=FOREVER)
            sync = client.start_request("sync")
            client.request("status")
            server.request("close", port=server.port)
            client.value(sync)
            self.assertIn(client.result(call).code, ("closed", "not_found", "limit"))
            for post in posts:
                self.assertIn(client.result(post).code, (None, "closed", "not_found", "limit"))
        self.check(path, self.start_server)

    def test_a_watch_that_was_accepted_gives_its_notice(self):
        def path(client, server):
            listener = client.open()
            client.request("watch", port=server.port, listener=listener)
            server.close()
            self.assertEqual(client.receive().message["reason"], "disconnected")
            client.request("watch", port=server.port, listener=listener)
            self.assertEqual(client.receive().message["reason"], "closed")
        self.check(path, self.start_server)

    def test_pools_and_topics(self):
        def path(client, _):
            for port in (client.open(), client.open()):
                client.request("register", name="news", port=port, kind="topic")
                client.request("register", name="jobs", port=port, kind="pool", concurrency=1)
            client.post("news", TEXT)
            calls = [client.start_call("jobs", number, timeout_ms=FOREVER) for number in range(4)]
            self.serve(client, calls)
            self.assertEqual([client.value(call) for call in calls], [0, 1, 2, 3])
        self.check(path)


@needs_root
class Guests(Serving):
    config = {**Serving.config, "access": [rule(ALICE, own=["own"], send=["own"])]}

    def test_a_user_who_has_a_share_of_memory(self):
        def path(*_):
            self.clients.append(guest := Guest(ALICE, self.socket_path))
            guest.open("own")
            guest.post("own", TEXT * 100)
            self.assertEqual(guest.receive().message, TEXT * 100)
        self.folder.chmod(0o755)
        self.check(path)


class Isolates(Serving):
    def test_spawning_a_script(self):
        def path(client, _):
            self.spawn(client, self.script, console=client.open(), message=TEXT)
            self.assert_echoes(client, "errands")
        self.check(path)

    def test_spawning_a_module(self):
        def path(client, _):
            self.spawn(client, MODULE)
            self.assert_echoes(client, "native")
        self.check(path)

    def test_spawning_with_grants_and_failing(self):
        def path(client, _):
            listener = client.open()
            handle = self.spawn(client, self.folder / "failing.lua", wait=False, on_exit=listener,
                                source='require("isoport.net").udp("127.0.0.1:0"); error("on purpose")',
                                on_error=client.open(), grants={"listen": ["127.0.0.1:*"]})
            while client.receive().port != listener:
                pass
            self.assertNotIn(handle["id"], [row["id"] for row in client.rows("isolates")])
        self.check(path, draws=2)

    def test_control(self):
        def path(client, handle):
            def request(method, **params):
                client.request(method, isolate=handle["control_port"], **params)
            listener = client.open()
            request("add_exit_listener", listener=listener, response="gone")
            request("add_error_listener", listener=listener)
            request("pause", capability=handle["pause_capability"])
            request("ping", listener=listener, response="here")
            self.assertEqual(client.receive().message, "here")
            request("resume", capability=handle["pause_capability"])
            request("stop", capability=handle["terminate_capability"])
            self.assertEqual(client.receive().message, "gone")
        self.check(path, lambda client: self.spawn(client, MODULE))

    def check_errand(self, name):
        def path(client, _):
            self.assertEqual(client.call("errands", [name, TEXT], timeout_ms=FOREVER), TEXT)
        self.check(path, self.spawn_errands, draws=3)

    def test_lua_messages(self):
        self.check_errand("messages")

    def test_lua_timers_futures_and_zones(self):
        self.check_errand("timers")

    def test_lua_children_and_modules(self):
        self.check_errand("children")

    def test_lua_errors(self):
        self.check_errand("errors")

    def test_lua_files(self):
        self.check_errand("files")

    def test_lua_sockets(self):
        self.check_errand("sockets")

    def check_reload(self, file, name):
        def path(client, _):
            client.request("reload_isolate", name="subject")
            self.assert_echoes(client, name)
        self.check(path, lambda client: self.spawn(client, file), draws=3)

    def test_reloading_a_script(self):
        self.check_reload(self.script, "errands")

    def test_reloading_a_module(self):
        self.check_reload(MODULE, "native")


class Looking(Serving):
    def test_listings(self):
        def path(client, _):
            for listing, key, wanted in (("isolates", "name", "subject"), ("names", "name", "native"),
                                         ("ports", "names", ["native"]), ("clients", "name", "client")):
                page = client.request(listing, filter=f"{key}=*", sort="-queued")
                self.assertIn(wanted, [row[key] for row in page["rows"]])
            self.assertEqual(client.request("status")["isolates"], 1)
            self.assertRegex(client.request("metrics"), r"(?s)^# HELP.*\d\n$")
            self.assertIsInstance(client.request("events"), list)
        self.check(path, lambda client: self.spawn(client, MODULE))

    def test_inspecting(self):
        def path(client, _):
            self.assertEqual(client.request("inspect", name="subject")["name"], "subject")
        self.check(path, self.spawn_errands)

    def test_tracing(self):
        def path(client, _):
            for kind in ("messages", "traffic"):
                client.request("trace", kind=kind, filter=["native"])
                self.assert_echoes(self.client(), "native")
                read = client.request("trace_read")
                self.assertTrue(read["events"] or read["missed"])
                client.request("untrace")
        self.check(path, lambda client: self.spawn(client, MODULE))


class Configured(Serving):
    def restore(self):
        self.reload(self.config)

    def test_reloading_the_configuration_and_supervising(self):
        entry = {"module": str(MODULE), "message": {"list": [1.5]}, "instances": 2, "start": "on_demand",
                 "grants": {"files": ["data"]}}

        def path(client, _):
            self.assertEqual(client.request("reload")["added"], ["native"])
            self.assert_echoes(client, "native")
            client.request("stop", name="native")
            self.assertIn(client.result(client.start_call("native", TEXT, timeout_ms=FOREVER)).code,
                          ("not_found", "limit"))
            client.request("start", name="native")
            self.assert_echoes(client, "native")
        self.check(path, lambda _: self.write_config({
            **self.config, "isolates": {"native": entry}, "access": [{"user": 4242, "send": ["native"]}]}))
