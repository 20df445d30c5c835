"""isoport.net within one script: streams, datagrams, addresses and grants."""

import socket

import net_case


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


class Streams(net_case.NetTest):
    def test_tcp_and_unix_streams_carry_any_bytes_both_ways(self):
        self.check(r"""
            for _, at in ipairs{"127.0.0.1:0", "localhost:0", "FOLDER/s"} do
              local client, peer = pair(at)
              client:write("a\0\255"); peer:write(iso.bytes("back"))
              print(peer:read(3) == "a\0\255", client:read(), client.remote_address == peer.address)
            end
            --> true back true
            --> true back true
            --> true back true
        """)

    def test_an_ipv6_address_goes_in_brackets(self):
        self.check(f"""
            local ok, client = pcall(pair, "[0::1]:0")
            print(ok and client.remote_address:match("^(.*):") or "none")
            --> {"[::1]" if has_ipv6() else "none"}
        """)

    def test_a_line_comes_without_its_end_and_the_end_of_the_stream_is_nil(self):
        self.check(r"""
            local client, peer = pair()
            client:write("one\ntwo\r\n\nin\rside\nsplit\r")
            iso.timer(5, function() client:write("\nlast"); client:close() end)
            for line in peer:lines() do print(("%q"):format(line), peer.partial) end
            --> "one" false
            --> "two" false
            --> "" false
            --> "in\13side" false
            --> "split" false
            --> "last" true
            print(peer:read_line(), peer:read(), peer:read(5)) --> nil nil nil
        """)

    def test_a_line_past_its_bound_is_an_error_and_stays_unread(self):
        self.check(r"""
            local client, peer = pair()
            client:write("12345\r\n123456\n")
            print(peer:read_line(nil, 5)) --> 12345
            try(peer.read_line, peer, nil, 5) --> too_large: peer:read_line: the line is longer than 5 bytes
            print(peer:read_line()) --> 123456
            iso.future(function() client:write(("x"):rep(65536) .. "\n" .. ("x"):rep(65537) .. "\n") end)
            print(#peer:read_line()) --> 65536
            try(peer.read_line, peer) --> too_large: peer:read_line: the line is longer than 65536 bytes
        """)

    def test_a_read_of_n_bytes_waits_for_all_and_is_short_only_at_the_end(self):
        self.check("""
            local client, peer = pair()
            client:write("ab")
            iso.timer(5, function() client:write("cdefg"); client:shutdown() end)
            print(peer:read(4), peer:read(0) == "", peer:read(9), peer:read(1)) --> abcd true efg nil
            peer:write("still")
            print(client:read()) --> still
            try(client.write, client, "x") --> closed: peer:write: the connection is shut down for writing
            print(code(peer.read, peer, 1 << 40), code(peer.read, peer, -1)) --> too_large invalid
        """)

    def test_a_timeout_loses_nothing(self):
        self.check(r"""
            local server = net.listen("127.0.0.1:0")
            try(server.accept, server, 5) --> timeout: server:accept: no connection came within 5 ms
            local client, peer = net.connect(server.address), server:accept()
            client:write("half")
            try(peer.read_line, peer, 5) --> timeout: peer:read_line: no whole line came within 5 ms
            try(peer.read, peer, 9, 0) --> timeout: peer:read: the data did not come within 0 ms
            client:write(" a line\n")
            print(peer:read_line()) --> half a line
        """)

    def test_a_write_that_times_out_is_sent_whole_or_not_at_all(self):
        self.check("""
            local client, peer = pair("FOLDER/s")
            try(client.write, client, ("a"):rep(1 << 20), 5)
            --> timeout: peer:write: the peer took only part of the data within 5 ms; the rest is queued
            try(client.write, client, "b", 5)
            --> timeout: peer:write: the peer took none of the data within 5 ms
            client:close()
            print(peer:read(2 << 20) == ("a"):rep(1 << 20)) --> true
        """)

    def test_writers_wait_for_the_reader_and_do_not_interleave(self):
        self.check("""
            local client, peer = pair("FOLDER/s")
            local done = 0
            for letter in ("abcd"):gmatch(".") do
              iso.future(function() client:write(letter:rep(1 << 20)); done = done + 1 end)
            end
            iso.sleep(20)
            print(done) --> 0
            client:shutdown()
            for letter in ("abcd"):gmatch(".") do assert(peer:read(1 << 20) == letter:rep(1 << 20)) end
            print(peer:read()) --> nil
            iso.sleep(0)
            print(done) --> 4
        """)

    def test_closing_ends_the_operations_that_wait(self):
        self.check("""
            local server = net.listen("127.0.0.1:0")
            local _, peer = pair()
            iso.timer(0, function() server:close(); server:close() end)
            try(server.accept, server) --> closed: server:accept: the socket is closed
            iso.timer(0, function() peer:close() end)
            try(peer.read, peer) --> closed: peer:read: the socket is closed
            print(peer.closed, iso.type(peer), iso.type(server)) --> true connection listener
        """)

    def test_a_peer_that_is_always_ready_leaves_other_events_their_turn(self):
        self.check(r"""
            local client, peer = pair()
            client:write(("x\n"):rep(1000))
            peer:read_line()
            local count = 0
            iso.timer(0, function() print(count < 999) end) --> true
            for _ = 1, 999 do assert(peer:read_line() == "x"); count = count + 1 end
            iso.sleep(0)
        """)

    def test_a_connect_waits_for_room_in_a_unix_listeners_backlog(self):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / "s"))
            listener.listen(0)
            self.check("""
                net.connect("FOLDER/s")
                try(net.connect, "FOLDER/s", 30) --> timeout: net.connect: no connection was made within 30 ms
            """)

    def test_a_name_is_resolved(self):
        self.check("""
            local server = net.listen("127.0.0.1:0")
            local all = {}
            for n = 1, 40 do
              all[n] = iso.future(function() return net.connect("LocalHost:" .. server.port) end)
            end
            print(iso.all(all):await()[40].remote_address == server.address) --> true
        """)

    def test_a_name_that_cannot_be_resolved_is_not_found(self):
        # An empty label cannot be put into a query, so no name server is asked.
        self.check("""
            local _, e = pcall(net.connect, "no..such:80")
            print(e.code, e.message:match("cannot resolve no..such: %u") ~= nil) --> not_found true
        """, {"connect": ["no..such:80"]})

    def test_failures_carry_the_systems_reason(self):
        self.write_file("file", "precious")
        self.check("""
            local server = net.listen("127.0.0.1:0")
            local function show(f)
              print((tostring(select(2, pcall(f, server.address))):gsub(server.port, "P")))
            end
            show(net.listen) --> exists: net.listen: cannot listen on 127.0.0.1:P: Address already in use
            server:close()
            show(net.connect) --> unreachable: net.connect: cannot connect to 127.0.0.1:P: Connection refused
            try(net.connect, "FOLDER/s")
            --> not_found: net.connect: cannot connect to FOLDER/s: No such file or directory
            try(net.listen, "FOLDER/file")
            --> exists: net.listen: cannot listen on FOLDER/file: Address already in use
        """)
        self.assertEqual((self.folder / "file").read_text(), "precious")

    def test_a_unix_listener_replaces_only_a_stale_file_and_removes_its_own(self):
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(self.folder / "s"))
        self.check("""
            local server = net.listen("FOLDER/s")
            print(code(net.listen, "FOLDER/s"), code(server.accept, server, 0)) --> exists timeout
        """)
        self.assertFalse((self.folder / "s").exists())

    def test_a_malformed_address_is_invalid(self):
        self.check(r"""
            for _, bad in ipairs{"", "8080", ":80", "localhost", "localhost:", "localhost:65536",
                                 "::1:80", "[::1]", "[x]:80", "127.0.0:80", "*:80", "localhost:*", "a b:80",
                                 "relative/path", "/tmp/", "localhost:-1", "localhost:80\0",
                                 "/" .. ("x"):rep(107), ("x"):rep(300) .. ":80", "tcp://localhost:80"} do
              assert(code(net.listen, bad) == "invalid" and code(net.connect, bad) == "invalid", bad)
            end
            print(select(2, pcall(net.listen, "8080")).message)
            --> net.listen: "8080" is not an address: write HOST:PORT, [IPV6]:PORT or an absolute path
        """, {})


class Datagrams(net_case.NetTest):
    def test_datagrams_keep_their_bounds_and_name_their_sender(self):
        self.check("""
            local server = net.udp("127.0.0.1:0")
            local client = net.connect_udp("localhost:" .. server.port)
            client:send("one"); client:send(""); client:send(("x"):rep(65507))
            local data, from = server:receive()
            print(data, from == client.address, #server:receive(), #server:receive()) --> one true 0 65507
            server:send("back", from)
            print((client:receive())) --> back
            print(code(server.receive, server, 5), code(client.send, client, ("x"):rep(70000)))
            --> timeout too_large
            print(code(server.send, server, "x"), code(net.udp, server.address)) --> invalid exists
            server:close()
            client:send("anyone?")
            print(code(client.receive, client)) --> unreachable
        """)

    def test_a_listen_grant_lets_a_socket_answer_and_no_more(self):
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.bind(("127.0.0.1", 0))
            client.settimeout(net_case.DEADLINE)
            process = self.start_cli("run", "--grant", "listen=127.0.0.1:0", self.script(f"""
                local udp = net.udp("127.0.0.1:0")
                print(code(udp.send, udp, "x", "127.0.0.1:{client.getsockname()[1]}"), code(net.udp),
                      udp.port)
                udp:send(udp:receive())
            """))
            process.wait_for_output("\n")
            *codes, port = process.lines[0].split()
            self.assertEqual(codes, ["denied", "denied"])
            client.sendto(b"ping", ("127.0.0.1", int(port)))
            self.assertEqual(client.recv(100), b"ping")


class Grants(net_case.NetTest):
    def test_without_a_grant_all_is_denied(self):
        self.check("""
            print(code(net.connect, "localhost:1"), code(net.listen, "FOLDER/s")) --> denied denied
            print(code(net.udp, "127.0.0.1:0"), code(net.connect_udp, "127.0.0.1:1")) --> denied denied
            local _, e = pcall(net.listen, "127.0.0.1:0")
            print(e.message:match("%-%-grant [^,]*")) --> --grant listen=127.0.0.1:0
        """, {})

    def test_a_grant_covers_its_own_right_host_and_port(self):
        port = net_case.free_port()
        self.check(f"""
            print(code(net.listen, "127.0.0.2:{port}"), code(net.listen, "127.0.0.1:0")) --> denied denied
            print(code(net.listen, "localhost:{port}"), code(net.connect, "127.0.0.1:{port}"))
            --> no error denied
            print(code(net.listen, "FOLDER/a"), code(net.listen, "FOLDER/ab")) --> no error denied
        """, {"listen": [f"127.0.0.1:{port}", f"{self.folder}/a"]})

    def test_a_star_is_any_host_any_port_or_any_name_in_one_folder(self):
        (self.folder / "in/deeper").mkdir(parents=True)
        self.check("""
            print(code(pair, "127.0.0.2:0"), code(net.connect, "FOLDER/in/s")) --> no error denied
            print(code(net.listen, "FOLDER/in/s"), code(net.listen, "FOLDER/in/../s"),
                  code(net.listen, "FOLDER/in/deeper/s")) --> no error denied denied
        """, {"listen": ["*:0", f"{self.folder}/in/*"], "connect": ["*"]})

    def test_a_child_has_its_parents_grants(self):
        self.check("""
            print(iso.run(function()
              return code(net.listen, "127.0.0.1:0"), code(net.listen, "127.0.0.2:0")
            end)) --> no error denied
        """)
