"""Descriptors in Lua isolates and in modules."""

import fcntl
import os

import pytest

import wire
from descriptor_case import DescriptorTest, Fd, index_value, write_and_close
from native_case import MODULES, build_module


class InLua(DescriptorTest):
    def serve(self, handler, **params):
        client = self.client()
        handle = self.spawn(client, f"""
            local iso = require "isoport"
            iso.register("lua", iso.port({handler}))
        """, **params)
        return client, handle

    @pytest.mark.asan
    def test_a_script_passes_one_on(self):
        server, pipe = self.server("files"), self.pipe()
        client, _ = self.serve("""function(file)
            iso.send("files", {file, file})
            return iso.run(function() return {iso.type(file), tostring(file), file.is_open, file} end)
        end""")
        *facts, returned = client.call("lua", pipe.end)
        self.assertEqual(facts, ["descriptor", "descriptor", True])
        for end in [returned, *server.receive().message]:
            write_and_close(end, b"x")
        self.assert_closed(pipe, written=b"xxx")

    def test_one_that_is_kept_stays_open_until_it_is_closed(self):
        client, _ = self.serve("""function(file)
            if file then kept = file return end
            do local scoped <close> = kept end
            kept:close()
            return {kept.is_open, tostring(kept), tostring(select(2, pcall(iso.send, "lua", {kept})))}
        end""")
        pipe = self.pipe()
        client.call("lua", pipe.end)
        self.assertEqual(self.status()["descriptors"], 1)
        is_open, text, error = client.call("lua", None)
        self.assertEqual((is_open, text), (False, "descriptor (closed)"))
        self.assertIn("cannot be sent once it is closed", error)
        self.assert_closed(pipe)

    def test_ignored_ones_do_not_use_up_their_senders_quota(self):
        self.start_daemon(user_descriptors=200)
        client, _ = self.serve("function() end")
        pipe = self.pipe()
        for _ in range(200):
            client.call("lua", [pipe.end] * 4)
        self.assert_closed(pipe)

    @pytest.mark.asan
    def test_a_stream_of_them_waits_for_its_reader(self):
        client, pipe = self.client(), self.pipe()
        self.spawn(client, """
            local iso = require "isoport"
            iso.serve("lua", {methods = {repeat_it = {params = {file = "descriptor"}, streams = true,
                handler = function(p) while true do iso.emit(p.file) end end}}})
        """)
        id = client.start_call("lua", {"file": pipe.end}, method="repeat_it", stream=True)
        cost = wire.part_cost(index_value(0)) + 8192
        for _ in range(2):
            for _ in range(wire.STREAM_WINDOW // cost):
                write_and_close(client.next_part(id))
            self.settle(client)
            self.assertFalse(client.parts[id])
            client.send(wire.READ, id, wire.STREAM_WINDOW)
        client.close()
        self.assert_closed(pipe)

    @pytest.mark.asan
    def test_a_part_that_waits_for_room_keeps_its_descriptor_until_the_wait_ends(self):
        client = self.client()
        handle = self.spawn(client, """
            local iso = require "isoport"
            iso.serve("lua", {methods = {
              give = {params = {file = "descriptor"}, streams = true, handler = function(p)
                iso.emit(("x"):rep(1 << 20))
                local emitting = iso.future(function() iso.emit{p.file, p.file} end)
                iso.sleep(0)
                p.file:close()
                iso.send("waits", true)
                emitting:await()
              end},
            }})
        """)
        client.open("waits")

        def start():
            pipe, reader = self.pipe(), self.client()
            id = reader.start_call("lua", {"file": pipe.end}, method="give", stream=True)
            reader.next_part(id)
            client.receive()
            self.assertEqual(self.status()["descriptors"], 1)
            return pipe, reader, id

        pipe, reader, id = start()
        reader.send(wire.READ, id, 2 * wire.STREAM_WINDOW)
        for end in reader.next_part(id):
            write_and_close(end, b"x")
        self.assertIsNone(reader.value(id))
        self.assert_closed(pipe, written=b"xx")

        pipe, reader, id = start()
        reader.send(wire.CANCEL, id)
        self.assert_closed(pipe)

        pipe, reader, id = start()
        self.control(client, "kill", handle, priority="immediate")
        self.assert_closed(pipe)

    def test_they_close_when_the_isolate_ends(self):
        client, handle = self.serve("function(file) kept = file end")
        kept, queued = self.pipe(), self.pipe()
        client.call("lua", kept.end)
        self.control(client, "pause", handle)
        client.post("lua", queued.end)
        self.assertEqual(self.status()["descriptors"], 2)
        self.control(client, "kill", handle, priority="immediate")
        self.assert_closed(kept, queued)

    def test_they_count_against_the_memory_of_the_isolate(self):
        client, _ = self.serve("function(files) kept = {files, kept} end", memory=256 << 10)
        pipe = self.pipe()
        codes = [client.result(client.start_call("lua", [pipe.end] * 64)).code for _ in range(5)]
        self.assertIsNone(codes[0])
        self.assertIsNotNone(codes[-1])

    def test_where_they_cannot_go(self):
        self.server("plain", descriptors=False)
        client, _ = self.serve("""function(file)
            local many, errors = {}, {}
            for index = 1, 65 do many[index] = file end
            for index, attempt in ipairs{
                function() iso.send("plain", file) end,
                function() iso.publish("news", file) end,
                function() iso.json.encode(file) end,
                function() require("isoport.store").set("key", file) end,
                function() iso.call("lua", many) end,
            } do
                local _, error = pcall(attempt)
                errors[index] = {error.code, error.message}
            end
            return errors
        end""", grants={"store": "files"})
        pipe = self.pipe()
        errors = client.call("lua", pipe.end)
        self.assertEqual([code for code, _ in errors], 4 * ["invalid"] + ["too_large"], errors)
        for _, message in errors:
            self.assertIn("descriptor", message)
        self.assert_closed(pipe)


class InModules(DescriptorTest):
    @pytest.mark.asan
    def test_a_module_uses_makes_and_passes_on_descriptors(self):
        client, pipe = self.client(), self.pipe()
        client.request("spawn", path=str(build_module(self.folder / "m.so", MODULES / "relay_descriptor.c")))
        client.call("greet", {"to": pipe.end})
        write_and_close(client.call("echo", {"file": pipe.end})["file"], b"!")
        self.assert_closed(pipe, written=b"hello!")

        memfd = os.memfd_create("test", os.MFD_ALLOW_SEALING)
        self.addCleanup(os.close, memfd)
        os.write(memfd, b"abcdef")
        with self.refused("failed", "not sealed"):
            client.call("halve", Fd(memfd))
        fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK)
        with open(client.call("halve", Fd(memfd)).number, "rb") as half:
            self.assertEqual(half.read(), b"def")
            self.assertTrue(fcntl.fcntl(half, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE)

        with self.refused("failed", "not from isom_pack_descriptor"):
            client.call("unwrap", wire.encode(index_value(2)))
        self.wait_for_count(0)
