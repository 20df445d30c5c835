"""A name that is taken is an error that says who has it and what to do."""

import json

from cli_case import CommandTest
from supervision_case import SupervisionTest

SERVICE = 'local iso = require "isoport"; iso.register("svc", iso.port(function() return {} end), "{}")'


class SecondSpawn(CommandTest):
    def write_service(self, version, kind="single", file="svc.lua"):
        return self.write_lua(SERVICE.format(version, kind), file)

    def spawn(self, path):
        return self.cli_output("spawn", path).strip()

    def test_an_edited_script_fails_and_names_the_command_that_replaces_the_code(self):
        first = self.spawn(self.write_service(1))
        self.assert_error(self.run_cli("spawn", self.write_service(2)), 1, "failed",
                          f'exists: iso.register: the name "svc" is held by isolate {first} (svc.lua), which '
                          "was started from the same file; to replace its code, use "
                          f"`isoport reload {first}`")
        self.assertEqual([row["id"] for row in self.rows("isolates")], [int(first)])
        self.assertEqual(self.observer.call("svc", None), 1)
        self.cli_output("reload", first)
        self.assertEqual(self.observer.call("svc", None), 2)

    def test_another_script_is_not_told_to_reload(self):
        first = self.spawn(self.write_service(1))
        self.assert_error(self.run_cli("spawn", self.write_service(2, file="other.lua")), 1, "failed",
                          f"is held by isolate {first} (svc.lua); stop whoever has it first, or choose "
                          "another name\n")

    def test_a_process_that_has_the_name_is_named(self):
        self.connect("squatter").open("svc")
        self.assert_error(self.run_cli("spawn", self.write_service(1)), 1, "failed", "is held by client",
                          "(squatter, pid ", "stop whoever has it first")

    def test_a_pool_or_a_topic_takes_a_second_member_and_names_one_to_another_kind(self):
        for kind, other in (("pool", "topic"), ("topic", "single")):
            with self.subTest(kind):
                members = [self.spawn(self.write_service(1, kind)) for _ in range(2)]
                self.assert_error(self.run_cli("spawn", self.write_service(2, other)), 1, "failed",
                                  f'the name "svc" is a {kind} that isolate {members[0]} (svc.lua) has '
                                  "joined; stop whoever has it first")
                for member in members:
                    self.cli_output("kill", member)

    def test_try_register_gives_false_only_for_a_name_that_is_taken(self):
        self.assertEqual(self.lua_lines("""
            local iso = require "isoport"
            local port = iso.port(nil, {keep_alive = false})
            local try = iso.try_register
            print(try("a", port), try("a", port), try("a", port, "pool"))
            print(select(2, pcall(iso.register, "a", port)).code)
            print(select(2, pcall(iso.register, "a", port)).message:match("; (.*)"))
            print(select(2, pcall(iso.try_register, "a b", port)).code)
            print(select(2, pcall(iso.try_register, "a", "b")))
        """), ["true\tfalse\tfalse", "exists", "unregister it first, or choose another name", "invalid",
               "invalid: iso.try_register: argument 2 (port) must be a port, not a string"])


class Configured(SupervisionTest):
    def test_spawning_a_configured_script_names_the_entry_to_reload(self):
        client = self.start_service()
        self.assertEqual(client.call("svc", "version"), 1)
        result = self.run_cli("spawn", self.write_service(2))
        self.assertEqual(result.returncode, 1)
        self.assertIn('the name "svc" is reserved for the configured isolate svc; to give that isolate new '
                      "code, use `isoport reload svc`", result.stderr)

    def test_a_name_that_is_not_provided_is_free_again_for_each_restart_and_reload(self):
        self.write_service(after='iso.register("extra", iso.port(function() return VERSION end))')
        client = self.start_service()
        self.wait_for_name("extra")
        self.kill()
        self.assertEqual([client.call("svc", "version"), client.call("extra", None)], [1, 1])
        self.write_service(2, after='iso.register("extra", iso.port(function() return VERSION end))')
        self.assertEqual(len(json.loads(self.cli_output("reload", "svc", "--json"))), 1)
        self.assertEqual(client.call("extra", None), 2)
        self.assertNotIn("exists", self.daemon.log)
