"""Passing a socket to another isolate in a message."""

import pytest

import native_case
import net_case

pytestmark = pytest.mark.tsan


class Handover(net_case.NetTest):
    def test_every_kind_of_message_moves_a_connection_with_what_is_buffered(self):
        self.check(r"""
            local function use(peer) peer:write(peer:read_line() .. "\n"); peer:close() end
            local ready = iso.port()
            iso.spawn(function()
              ready:send(iso.port(function(m) if m.back then return m.peer end; use(m.peer) end))
            end)
            local port = ready:receive()
            for _, way in ipairs{
              function(peer) port:send{peer = peer} end,
              function(peer) port:call{peer = peer} end,
              function(peer) use(port:call{peer = peer, back = true}) end,
              function(peer) iso.spawn(use, peer) end,
              function(peer) iso.spawn(function() use(peer) end) end,
              function(peer) use(iso.run(function(p) return p end, peer)) end,
              function(peer)
                iso.spawn(function(m) assert(m[1] == m[2] and m[1] == peer); use(peer) end, {peer, peer})
              end,
            } do
              local client, peer = pair()
              client:write("first\nsecond\n")
              assert(peer:read_line() == "first")
              way(peer)
              assert(peer.closed and code(peer.write, peer, "x") == "closed")
              peer:close()
              assert(client:read_line() == "second" and client:read() == nil)
            end
            print("all") --> all
        """)

    def test_the_senders_value_is_unusable_and_its_writes_still_go_out(self):
        self.check("""
            local client, peer = pair("FOLDER/s")
            local port = iso.port()
            iso.future(function() peer:write(("a"):rep(1 << 20)) end)
            iso.timer(5, function() port:send(peer) end)
            try(peer.read, peer) --> closed: peer:read: the socket has been handed over in a message
            local _, e = pcall(port.send, port, {peer})
            print(e.code, e.message:match("a connection.*"))
            --> invalid a connection at [1], which cannot be sent once it is closed or handed over
            local again = port:receive()
            iso.future(function() again:write("b") end)
            print(client:read((1 << 20) + 1) == ("a"):rep(1 << 20) .. "b") --> true
        """)

    def test_a_refused_send_leaves_the_connection_with_the_sender(self):
        self.start_daemon(mailbox_size="16KiB", isolates=2)
        self.check("""
            local client, peer = pair()
            local function works() peer:write("x"); return client:read() == "x" end
            local ready, closed = iso.port(), iso.port()
            closed:close()
            iso.spawn(function() ready:send(iso.port()) end)
            local deaf = ready:receive()
            while iso.try_send(deaf, 0) do end
            print(select(2, iso.send("nobody", peer)), works()) --> not_found true
            print(select(2, closed:send(peer)), works()) --> closed true
            print(select(2, iso.try_send(deaf, peer)), works()) --> full true
            print(select(2, deaf:send(peer, {timeout = 5})), works()) --> full true
            print(code(iso.call, closed, peer), works()) --> closed true
            print(code(iso.call, deaf, peer, 5), works()) --> timeout true
            print(code(iso.send, ready, {peer, print}), works()) --> invalid true
            print(code(iso.spawn, print, peer), works()) --> limit true
            print(code(iso.spawn, function() return peer end), works()) --> limit true
            print(code(iso.spawn, function() return peer end, print), works()) --> invalid true
            print(code(iso.json.encode, peer), works()) --> invalid true
        """)

    def test_a_connection_whose_message_is_never_handled_is_closed(self):
        self.check("""
            local client, peer = pair()
            local port = iso.port()
            port:send(peer)
            print(code(client.read, client, nil, 5)) --> timeout
            port:close()
            print(client:read()) --> nil
            client, peer = pair()
            iso.spawn(print, peer, {paused = true}):kill("immediate")
            print(client:read()) --> nil
        """)

    def test_a_connection_outlives_a_sender_that_exits(self):
        self.check("""
            local client, peer = pair()
            local port, exits = iso.port(), iso.port()
            iso.spawn(function(p) port:send(p) end, peer, {on_exit = exits})
            exits:receive()
            port:receive():write("here")
            print(client:read()) --> here
        """)

    def test_one_member_of_a_topic_gets_the_connection(self):
        self.check("""
            local client, peer = pair()
            local results = iso.port()
            for _ = 1, 3 do
              iso.spawn(function()
                iso.register("t", iso.port(function(p) results:send(code(p.write, p, "x")) end), "topic")
                results:send("ready")
              end, nil, {linked = true})
              results:receive()
            end
            iso.send("t", peer)
            local all = {results:receive(), results:receive(), (results:receive())}
            table.sort(all)
            print(table.concat(all, ", "), client:read()) --> closed, closed, no error x
        """)

    def test_a_client_gets_a_text_and_the_connection_is_closed(self):
        listener = self.start_cli("listen", "outside")
        self.wait_for_name("outside")
        self.check("""
            local client, peer = pair()
            iso.send("outside", {1, peer, 2})
            print(client:read()) --> nil
        """)
        listener.wait_for_output('[1,"(a socket, left behind)",2]')

    def test_a_socket_cannot_be_forged(self):
        self.check("""
            print(code(iso.ext, 97, "12345678"), code(iso.json.decode, '{"$ext":[97,"MTIzNDU2Nzg="]}'))
            --> invalid invalid
        """)

    def test_a_kill_at_any_point_of_a_relay_closes_the_connection_and_leaks_nothing(self):
        memory, descriptors = self.status()["memory"], self.descriptors()
        self.check(r"""
            local function relay(round)
              local client, peer = pair()
              local ready = iso.port()
              local function station()
                ready:send(iso.port(function(m)
                  m.peer:write(m.peer:read_line() .. "\n")
                  if not m[1]:send{m[2], m[1], peer = m.peer} then m.peer:close() end
                end))
              end
              local first = iso.spawn(station, nil, {errors_are_fatal = false})
              local one = ready:receive()
              local second = iso.spawn(station, nil, {errors_are_fatal = false})
              one:send{ready:receive(), one, peer = peer}
              client:write(("line\n"):rep(200))
              for _ = 1, round do assert(client:read_line() == "line") end
              first:kill("immediate"); second:kill("immediate")
              local ok, e = pcall(function() while client:read(nil, 5000) do end end)
              assert(ok or e.code == "closed", e)
              client:close()
            end
            local all = {}
            for round = 1, 40 do all[round] = iso.future(function() relay(round) end) end
            iso.all(all):await()
            print("all closed") --> all closed
        """)
        self.wait_for_memory(memory)
        self.wait_until(lambda: self.descriptors() <= descriptors)


class ToAModule(native_case.ProbeTest, net_case.NetTest):
    def test_a_module_gets_a_text_and_the_connection_is_closed(self):
        self.start_probe()
        self.do("register", "door", self.do("open"))
        self.check("""
            for _, way in ipairs{iso.send, iso.call} do
              local client, peer = pair()
              peer:write("bye")
              way("door", {1, peer, 2})
              print(peer.closed, client:read(4), client:read())
            end
            --> true bye nil
            --> true bye nil
        """)
        for _ in range(2):
            self.expect("message", data=[1, "(a socket, left behind)", 2])
