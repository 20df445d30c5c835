"""describe, and call and post with methods and streams."""

import json
import signal
import subprocess

import pytest

import wire
from cli_case import CommandTest
from service_case import LIGHTS, ServiceTest


class CliServiceTest(ServiceTest, CommandTest):
    limits = {"call_timeout": "30s"}


class Describe(CliServiceTest):
    def test_an_interface_is_printed_for_people_and_as_data(self):
        port = self.service().port
        self.assertEqual(self.run_cli("describe", "lights").lines, [
            "The lights of the house",
            "",
            "Methods:",
            "  count(to: integer), streams",
            "  get(room: string)",
            "  get_all()",
            "  set(level: integer?, room: string) -> integer",
            "      Dims one room",
            "      Errors: NoSuchRoom"])
        self.assertEqual(json.loads(self.cli_output("describe", port, "--json")), LIGHTS)

        self.service("odd", {"methods": {"a": {"description": "one\x1b[2J\n\ntwo\n"}}})
        self.assertEqual(self.run_cli("describe", "odd").lines,
                         ["Methods:", "  a()", r"      one\x1b[2J", "", "      two"])

        self.holder("plain")
        self.assertEqual(self.run_cli("describe", "plain").lines,
                         ["plain has no methods: it takes any value"])
        self.assertEqual(self.run_cli("describe", "plain", "--json").lines, ["null"])
        self.assert_error(self.run_cli("describe", "nobody"), 1, "not_found", "isoport names")


class Methods(CliServiceTest):
    def test_call_and_post_name_a_method(self):
        service = self.service()
        for words, text, params in ((["set", '{"room": "hall"}'], "", {"room": "hall"}),
                                    (["get_all"], "", None),
                                    (["get", "-"], '{"room": "den"}', {"room": "den"})):
            caller = self.start_cli("call", "lights", *words)
            caller.write(text)
            caller.close_input()
            call = service.receive()
            self.assertEqual((call.info["method"], call.message), (words[0], params))
            service.reply(call, None)
            self.assertEqual((caller.wait(), caller.lines), (0, ["null"]))

            self.cli_output("post", "lights", *words, input=text)
            post = service.receive()
            self.assertEqual((post.call, post.info["method"], post.message), (0, words[0], params))

    def test_a_mistake_gets_an_error_that_names_it(self):
        self.service()
        self.holder("plain")
        for command in ("call", "post"):
            self.assert_error(self.run_cli(command, "plain", "hello"), 2, "invalid", """'"hello"'""")
            misspelt = self.run_cli(command, "lights", "get_al")
            self.assert_error(misspelt, 1, "invalid", "get_all")
            self.assertNotIn("quotes", misspelt.stderr)
            self.assert_error(self.run_cli(command, "lights", "set", "{room}"), 2, "invalid", "bad JSON")
            self.assert_error(self.run_cli(command, "plain", '{"a":', "1}"), 2, "invalid", "quotes")

    def test_a_failure_shows_its_name_and_with_json_is_one_object(self):
        service = self.service()
        deep = json.loads("[" * 30 + "]" * 30)

        def fail(data, *options):
            caller = self.start_cli("call", "lights", "get_all", *options)
            error = {"message": "no\nroom", "name": "NoSuchRoom", "data": data}
            service.reply(service.receive(), None, error)
            self.assertEqual((caller.wait(), caller.stdout, caller.stderr.count("\n")), (1, "", 1))
            return caller.stderr

        self.assertEqual(fail(7), "isoport: failed: NoSuchRoom: no\\nroom (data: 7)\n")
        self.assertIn("(data: ", fail({"code": "timeout", "message": "room"}))
        self.assertEqual(json.loads(fail(deep, "--json")),
                         {"code": "failed", "name": "NoSuchRoom", "message": "no\nroom", "data": deep})

        absent = self.folder / "absent"
        for words, status, fields in ((["nobody", "1"], 1, {"code": "not_found", "delivered": False}),
                                      (["lights", "{"], 2, {"code": "invalid"}),
                                      (["lights"], 2, {"code": "invalid"}),
                                      (["x", "1", "--socket", absent], 3, {"code": "disconnected"})):
            result = self.run_cli("call", "--json", *words)
            error = json.loads(result.stderr)
            self.assertTrue(error.pop("message"))
            self.assertEqual((result.returncode, error), (status, fields))

    def test_with_json_a_bad_option_is_one_object_too(self):
        for words, cause in ((["call", "--json", "--bogus", "x", "1"], "--bogus"),
                             (["call", "--timeout", "soon", "--other", "x", "1", "--json"], "soon"),
                             (["--json", "call", "x", "1", "--timeout"], "needs a value")):
            result = self.run_cli(*words)
            error = json.loads(result.stderr)
            self.assertEqual((result.returncode, error["code"]), (2, "invalid"))
            self.assertIn(cause, error["message"])
        self.assert_error(self.run_cli("call", "--bogus", "--", "--json"), 2, "invalid", "--bogus")


@pytest.mark.transport
class Streams(CliServiceTest):
    def start_count(self, service, **popen):
        return self.start_cli("call", "lights", "count", '{"to": 2}', **popen), service.receive()

    def test_parts_are_printed_as_they_come_and_then_a_result_that_is_not_null(self):
        service = self.service()
        for parts, result, error, status, lines in (([1, None], None, None, 0, ["1", "null"]),
                                                    ([1], "end", None, 0, ["1", '"end"']),
                                                    ([], None, None, 0, []),
                                                    ([1], None, {"message": "broke"}, 1, ["1"])):
            caller, call = self.start_count(service)
            for part in parts:
                service.send(wire.PART, call.call, part)
                caller.wait_for_output(json.dumps(part))
            service.reply(call, result, error)
            self.assertEqual((caller.wait(), caller.lines), (status, lines))

    def test_an_interrupt_or_a_closed_pipe_cancels_the_call(self):
        service = self.service()
        caller, call = self.start_count(service)
        self.assertEqual(caller.stop(signal.SIGINT), -signal.SIGINT)
        service.wait_for_cancel(call)

        caller, call = self.start_count(service, stdout=subprocess.PIPE)
        caller.popen.stdout.close()
        service.wait_for_cancel(call)
        self.assertEqual((caller.wait(), caller.stderr), (1, ""))
