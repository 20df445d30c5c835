"""Sockets and their isolate's life, bad peers, and limits."""

import contextlib
import json
import resource
import signal
import socket
import subprocess
import threading
import time

import pytest

import harness
import net_case
from net_case import read_all, read_line, reset

pytestmark = pytest.mark.asan

ECHO = """
    local function serve(peer)
      for line in peer:lines() do peer:write(line == "flood" and ("x"):rep(16 << 20) or line .. "\\n") end
      peer:close()
    end
"""
EVENT_EACH = ECHO + """
    while true do
      local peer = server:accept()
      iso.microtask(function() print("ended", code(serve, peer)); peer:close() end)
      iso.sleep(0)
    end
"""
ISOLATE_EACH = ECHO + "while true do iso.spawn(serve, server:accept()) end"
BIG = 12 << 20


class Lifetime(net_case.NetTest):
    def test_an_open_socket_keeps_its_isolate_alive_and_a_closed_one_does_not(self):
        self.check("""
            local exits = iso.port()
            iso.spawn(function() net.listen("FOLDER/s"); collectgarbage() end, nil, {on_exit = exits})
            print(code(exits.receive, exits, 50)) --> timeout
            iso.spawn(function() net.listen("127.0.0.1:0"):close() end, nil, {on_exit = exits})
            print(code(exits.receive, exits)) --> no error
        """)

    def test_a_forgotten_connection_that_has_ended_is_collected(self):
        self.check("""
            local client, peer = pair()
            local exits = iso.port()
            local function forget(p) p:read(); iso.timer(0, function() collectgarbage() end) end
            iso.spawn(forget, peer, {on_exit = exits})
            client:shutdown()
            print(client:read(), code(exits.receive, exits)) --> nil no error
        """)

    def test_a_kill_closes_at_once_even_if_the_isolate_spins_or_writes(self):
        self.check("""
            local client, peer = pair()
            local ready = iso.port()
            local handle = iso.spawn(function()
              local server = net.listen("127.0.0.1:0")
              iso.future(function() ready:send(server.address); while true do end end)
              peer:write(("x"):rep(16 << 20))
            end)
            local address = ready:receive()
            handle:add_exit_listener(ready)
            handle:kill("immediate")
            ready:receive()
            print(code(net.connect, address), code(net.listen, address)) --> unreachable no error
            print(code(function() while client:read() do end end)) --> closed
        """)

    def write_past_unread_input(self, ending):
        process = self.serve(f"""
            local peer = server:accept()
            server:close()
            peer:read(1)
            iso.future(function() peer:write(("x"):rep({BIG})) end)
            iso.sleep(0)
            print("written")
            {ending}
        """)
        connection = self.dial()
        connection.sendall(b"unread" * 5000)
        process.wait_for_output("written")
        return process, connection

    def test_closing_or_exiting_sends_the_rest_whatever_the_peer_sends(self):
        for ending in "peer:close()", "iso.exit()", "error('oh')":
            with self.subTest(ending):
                process, connection = self.write_past_unread_input(ending)
                process.wait()
                connection.sendall(b"more" * 100_000)
                self.assertEqual(len(read_all(connection)), BIG)

    def test_the_daemons_stop_sends_the_rest(self):
        process, connection = self.write_past_unread_input("")
        self.daemon.send_signal(signal.SIGTERM)
        self.wait_until(lambda: "stopped" in process.stderr or process.returncode is not None)
        self.assertEqual(len(read_all(connection)), BIG)

    def test_a_closed_connection_gives_back_its_descriptor_and_memory_though_the_peer_stays(self):
        memory, descriptors = self.status()["memory"], self.descriptors()
        process = self.serve('server:accept():write("bye"); iso.exit()')
        connection = self.dial()
        process.wait()
        self.wait_for_memory(memory)
        self.wait_until(lambda: self.descriptors() <= descriptors)
        self.assertEqual(read_all(connection), b"bye")

    def test_a_stop_does_not_wait_for_an_accept_or_a_read(self):
        ways = {"entry": "greet(peer)", "handler": "iso.port(greet):send(peer); iso.periodic(9, iso.now)"}
        for name, way in ways.items():
            with self.subTest(name):
                process = self.serve(f"""
                    local mine
                    local function greet(p) mine = p; p:write("hi\\n"); p:read() end
                    iso.on_stop(function() mine:write("bye\\n") end)
                    local peer = server:accept()
                    iso.future(function() server:accept() end)
                    {way}
                """)
                connection = self.dial()
                self.assertEqual(read_line(connection), b"hi\n")
                if name == "entry":
                    self.cli_output("stop", "server")
                else:
                    self.daemon.send_signal(signal.SIGTERM)
                self.assertEqual(read_all(connection), b"bye\n")
                process.wait()

    def test_a_post_whose_handler_a_stop_abandons_in_a_read_is_a_dead_letter(self):
        self.check("""
            local client, peer = pair()
            local inbox = iso.port()
            local handle = iso.spawn(function()
              inbox:send(iso.port(function() peer:write("?"); peer:read() end))
            end)
            inbox:receive():send("job", {bounce = inbox})
            client:read()
            handle:stop()
            local bounce = inbox:receive()
            print(bounce.message, bounce.reason, bounce.delivered) --> job closed nil
        """)

    def test_a_stop_lets_a_handler_finish_a_short_exchange(self):
        self.check("""
            local client, peer = pair()
            local ready = iso.port()
            local handle = iso.spawn(function()
              ready:send(iso.port(function() peer:write("?"); return peer:read() end))
            end)
            local port = ready:receive()
            iso.future(function() client:read(); handle:stop(); iso.sleep(20); client:write("answer") end)
            print(port:call(0)) --> answer
        """)


class BadPeers(net_case.NetTest):
    workers = 1

    def test_a_bad_peer_costs_only_its_own_connection(self):
        for name, server in ("events", EVENT_EACH), ("isolates", ISOLATE_EACH):
            with self.subTest(name):
                process = self.serve(server)
                good = self.dial()

                deaf = self.dial()
                deaf.sendall(b"flood\n" * 100)
                deaf.recv(1)
                self.assertEqual(self.ask(good), b"hello\n")

                silent, endless = self.dial(), self.dial()
                silent.sendall(b"never ended")
                with contextlib.suppress(ConnectionError):
                    endless.sendall(b"x" * (1 << 20))
                process.wait_for_output("too_large")
                self.assertEqual(self.ask(good), b"hello\n")

                reset(deaf)
                process.wait_for_output("closed")
                self.assertEqual(self.ask(good), b"hello\n")
                self.assertEqual(self.ask(self.dial()), b"hello\n")
                self.assertEqual(self.ask(silent, b"\n"), b"never ended\n")

    def test_peers_that_never_read_cannot_fill_the_daemon_with_closed_connections(self):
        self.start_daemon(memory="32MiB")
        self.check("""
            local data, clients = ("x"):rep(4 << 20), {}
            for n = 1, 20 do
              local client, peer = pair("FOLDER/s")
              assert(code(peer.write, peer, data, 0) == "timeout")
              peer:close()
              clients[n] = client
            end
            print(#clients[1]:read(#data) == #data) --> true
        """)

    def test_a_reset_is_not_taken_for_the_end_of_the_stream(self):
        process = self.serve("""
            local peer = server:accept()
            peer:write(peer:read_line() .. "\\n")
            try(peer.read_line, peer)
        """)
        connection = self.dial()
        self.ask(connection, b"whole\ncut sh")
        reset(connection)
        process.wait_for_output("Connection reset by peer")

    def test_buffers_count_against_the_isolates_memory(self):
        process = self.serve("""
            while true do
              local peer = server:accept()
              iso.future(function() peer:read_line() end)
            end
        """, "--memory", "1MiB")
        with contextlib.suppress(ConnectionError):
            for _ in range(20):
                self.dial().sendall(b"x" * 60000)
        process.wait_for_output("memory limit")

    def test_running_out_of_descriptors_neither_spins_nor_shuts_out_clients(self):
        self.leave_descriptors_to_the_daemon()
        resource.prlimit(self.daemon.pid, resource.RLIMIT_NOFILE, (64, 64))
        self.serve(ISOLATE_EACH)
        connections = [self.dial() for _ in range(80)]
        self.wait_until(lambda: "must wait: Too many open files" in self.daemon.log)
        self.check('print(code(net.listen, "127.0.0.1:0")) --> limit')
        self.assertEqual(self.ask(connections[0]), b"hello\n")
        before = self.daemon.cpu_seconds()
        time.sleep(0.5)
        self.assertLess(self.daemon.cpu_seconds() - before, 0.25)
        for connection in connections[:-1]:
            connection.close()
        self.assertEqual(self.ask(connections[-1]), b"hello\n")


class SlowNames(net_case.NetTest):
    def test_a_lookup_that_hangs_holds_up_neither_the_worker_nor_the_daemons_stop(self):
        # In a namespace with no network, where reading /etc/hosts never ends.
        self.run_program("mkfifo", "hosts")
        setup = 'mount --bind hosts /etc/hosts && exec "$@"'
        unshare = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-c", setup, "-"]
        if subprocess.run([*unshare, "true"], cwd=self.folder, capture_output=True).returncode:
            self.skipTest("no user namespaces")
        self.launch_daemon(*unshare, harness.ISOPORTD, "--workers", "1")
        self.check("""
            local slow = iso.future(function() return code(net.connect, "localhost:1", 200) end)
            iso.sleep(1)
            print(iso.run(function() return "others run" end)) --> others run
            print(slow:await()) --> timeout
        """)


class Reloading(net_case.NetTest):
    SERVICE = r"""
        local _, kept = ...
        BEFORE
        local server, udp = net.listen("127.0.0.1:PORT"), net.udp("127.0.0.1:PORT")
        local function serve(peer)
          kept = peer
          for _ in peer:lines() do peer:write("VERSION\n") end
          peer:close()
        end
        local keeper = iso.port(serve)
        iso.on_reload(function() return kept end)
        if kept then iso.future(function() serve(kept) end) end
        iso.future(function() while true do udp:send("VERSION", select(2, udp:receive())) end end)
        iso.future(function()
          while true do
            iso.spawn(function(peer)
              if peer:read_line() == "keep" then return keeper:send(peer) end
              peer:write("VERSION\n"); peer:close()
            end, server:accept())
          end
        end)
        AFTER
        iso.register("svc", iso.port(function() return VERSION end))
    """

    def write_service(self, version, before="", after=""):
        source = self.SERVICE.replace("BEFORE", before).replace("AFTER", after)
        self.script(source.replace("VERSION", str(version)).replace("PORT", str(self.port)), "svc.lua")

    def setUp(self):
        super().setUp()
        self.port = net_case.free_port()
        self.write_service(1)
        grants = {"listen": [f"127.0.0.1:{self.port}"]}
        config = {"isolates": {"svc": {"script": "svc.lua", "grants": grants}}}
        self.launch_daemon(harness.ISOPORTD, "--config", self.write_file("isoport.json", json.dumps(config)))
        self.cli_output("call", "svc", "0")

    def versions(self):
        with socket.socket(type=socket.SOCK_DGRAM) as udp, self.dial() as connection:
            udp.settimeout(net_case.DEADLINE)
            udp.sendto(b"?", ("127.0.0.1", self.port))
            return int(self.ask(connection)), int(udp.recv(100))

    def test_no_connection_is_refused_or_lost_across_reloads_good_and_bad(self):
        seen, done = [], threading.Event()

        def knock():
            while not done.is_set():
                try:
                    with socket.create_connection(("127.0.0.1", self.port), net_case.DEADLINE) as connection:
                        seen.append(self.ask(connection))
                except OSError as error:
                    seen.append(error)

        knocker = threading.Thread(target=knock)
        knocker.start()
        try:
            for version in range(2, 6):
                self.write_service(99, after="iso.sleep(10); error('broken')")
                self.assertNotEqual(self.run_cli("reload", "svc").returncode, 0)
                self.assertEqual(self.versions(), (version - 1, version - 1))
                self.write_service(version, before="iso.sleep(10)")
                self.cli_output("reload", "svc")
                self.assertEqual(self.versions(), (version, version))
        finally:
            done.set()
            knocker.join()
        self.assertTrue(seen)
        self.assertLessEqual(set(seen), {b"%d\n" % version for version in range(1, 6)})

    def test_a_successor_may_listen_after_it_has_taken_over(self):
        self.write_service(2, before="local go = iso.port(); iso.register('svc', go); go:receive()",
                           after="go:close()")
        self.cli_output("reload", "svc")
        connection = self.dial()
        self.cli_output("post", "svc", "0")
        self.assertEqual(self.ask(connection), b"2\n")

    def test_a_connection_in_the_snapshot_survives_a_reload_that_fails_and_one_that_succeeds(self):
        connection = self.dial()
        self.assertEqual(self.ask(connection, b"keep\n?\n"), b"1\n")
        self.write_service(2, before="kept:close(); error('broken')")
        self.assertIn("broken", self.run_cli("reload", "svc").stderr)
        self.assertEqual(self.ask(connection), b"1\n")
        self.write_service(3)
        self.cli_output("reload", "svc")
        self.assertEqual(self.ask(connection), b"3\n")

    def test_a_post_whose_handler_is_in_a_read_is_unfinished_until_the_old_code_ends(self):
        connection = self.dial()
        connection.sendall(b"keep\n")
        self.wait_until(lambda: self.status()["accepted"] == 1, "the post of the connection")
        self.assertEqual(self.ask(connection), b"1\n")
        self.write_service(2, before='error("on purpose")')
        with self.refused("failed"):
            self.observer.request("reload_isolate", name="svc")
        self.assertEqual((self.status()["finished"], self.status()["dead_letters"]), (0, 0))
        self.write_service(2)
        self.observer.request("reload_isolate", name="svc")
        self.wait_until(lambda: self.status()["dead_letters"] == 1, "the dead letter")

    def test_a_listener_that_the_new_code_does_not_want_is_closed(self):
        self.script('iso.register("svc", iso.port(print))', "svc.lua")
        self.cli_output("reload", "svc")

        def is_refused():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port))

        self.wait_until(is_refused)

    def test_a_restart_listens_again_at_once(self):
        connection = self.dial()
        self.assertEqual(self.ask(connection, b"keep\n?\n"), b"1\n")
        self.write_service(2)
        self.cli_output("kill", "svc")
        self.assertEqual(read_all(connection), b"")
        self.assertEqual(self.cli_output("call", "svc", "0"), "2\n")
        self.assertEqual(self.versions(), (2, 2))
        self.assertNotIn("in use", self.daemon.log)
