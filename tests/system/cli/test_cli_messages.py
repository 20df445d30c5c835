"""post, call, listen, lookup and watch."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from cli_case import CommandTest

pytestmark = pytest.mark.transport

# `make check` builds this locale for the unit tests.
DECIMAL_COMMA = {"LOCPATH": Path(harness.ISOPORT).parent / "tests/unit/locales", "LC_NUMERIC": "comma",
                 "LC_ALL": None, "LANG": None}


class Post(CommandTest):
    def received(self, input, *options, count, **popen):
        """The lines that a listener prints for this input to `post -`."""
        listener = self.start_listener("events", "--count", count, **popen)
        self.cli_output("post", "events", "-", *options, input=input, **popen)
        self.assertEqual(listener.wait(), 0, listener)
        self.wait_until(lambda: not self.rows("names"))
        return listener.lines

    def test_a_post_reaches_a_name_or_a_port_id(self):
        receiver = self.connect()
        port = receiver.open("events")
        self.assertEqual(self.cli_output("post", "events", '{"door": "open"}'), "")
        self.cli_output("post", port, "[1, 2.5]")
        self.assertEqual([receiver.receive().message for _ in range(2)], [{"door": "open"}, [1, 2.5]])

    def test_an_unknown_name_or_port_is_named_in_the_error(self):
        self.assert_error(self.run_cli("post", "nobody", "1"), 1, "not_found", "nobody", "isoport names")
        self.assert_error(self.run_cli("call", "12345", "1"), 1, "closed", "12345")
        self.assert_error(self.run_cli("post", "nobody", "-", input="1 2"), 1, "not_found", "nobody",
                          "0 messages were accepted")

    def test_json_as_people_save_it_gives_the_same_messages(self):
        values = [{"name": "Zoë", "reading": 21.5, "tags": []}, [1, None], "text", -7]
        clean = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in values]
        indented = "\n".join(json.dumps(value, indent=2) for value in values)
        for text in ["\n".join(clean) + "\n", "\n".join(clean), "\n \n" + "\n\n".join(clean) + "\n\n",
                     "\ufeff" + "\r\n".join(clean) + "\r\n", indented, indented.replace("\n", "\r\n")]:
            self.assertEqual(self.received(text, count=4), clean)

    def test_the_locale_changes_no_number_and_no_text(self):
        if not (DECIMAL_COMMA["LOCPATH"] / "comma/LC_NUMERIC").exists():
            self.skipTest("the locale is built by make check")
        for locale in ({"LC_ALL": "C"}, DECIMAL_COMMA):
            self.assertEqual(self.received('[21.5, 1,5, "Zoë"]', count=1, env=locale), ['[21.5,1,5,"Zoë"]'])

    def test_empty_input_posts_nothing_and_succeeds(self):
        port = self.connect().open("events")
        self.cli_output("post", "events", "-", input="\ufeff\n")
        self.assertEqual(self.rows("ports", id=port)[0]["received"], 0)

    def test_each_value_is_posted_as_it_arrives(self):
        receiver = self.connect()
        receiver.open("events")
        poster = self.start_cli("post", "events", "-")
        for text, value in [("1\n", 1), ('{"a":\n 2} [3,', {"a": 2}), ("4]", [3, 4])]:
            poster.write(text)
            self.assertEqual(receiver.receive().message, value)
        self.assertEqual(poster.wait(), 0)

    def test_a_long_stream_arrives_whole_and_in_order(self):
        lines = [f'{{"n":{number}}}' for number in range(50_000)]
        self.assertTrue(self.received("\n".join(lines), count=len(lines)) == lines)

    def test_a_stream_takes_constant_memory(self):
        self.start_listener("events", stdout=subprocess.DEVNULL)
        poster = self.start_cli("post", "events", "-")
        megabyte = ('"' + "x" * 997 + '"\n') * 1000
        sizes = []
        for _ in range(4 if harness.SANITIZED else 40):
            poster.write(megabyte)
            sizes.append(poster.resident_bytes())
        self.assertEqual(poster.wait(), 0, poster)
        if not harness.SANITIZED:
            self.assertLess(max(sizes) - sizes[0], 8 << 20)

    def test_a_broken_value_ends_the_stream_after_all_before_it(self):
        receiver = self.connect()
        port = receiver.open("events")
        result = self.run_cli("post", "events", "-", input="[1]\r\n" * 20_000 + '{"é": 3,}\n4\n')
        self.assert_error(result, 2, "invalid", "line 20001, column 8", "20000 messages were accepted")
        for _ in range(20_000):
            receiver.receive()
        self.assertEqual(self.rows("ports", id=port)[0]["received"], 20_000)

    def test_a_broken_value_is_reported_while_the_input_is_still_open(self):
        self.connect().open("events")
        poster = self.start_cli("post", "events", "-")
        poster.write('{"a": 1\n{"a": 2}\n')
        self.wait_until(lambda: poster.returncode is not None)
        self.assert_error(poster, 2, "invalid", "line 2, column 1")

    def test_a_value_too_deep_is_refused_without_waiting_for_its_end(self):
        self.connect().open("events")
        poster = self.start_cli("post", "events", "-")
        poster.write("1\n" + "[" * 1000)
        self.wait_until(lambda: poster.returncode is not None)
        self.assert_error(poster, 2, "invalid", "line 2, column 31", "30 levels", "1 message was accepted")

    def test_input_that_is_cut_short_or_in_another_encoding_is_refused_with_its_cause(self):
        self.connect().open("events")
        for text, words in [('1\n{"a": [1,', ["line 2, column 10", "the text ends"]),
                            ('"caf\u00e9"'.encode("cp1252"), ["line 1, column 5", "not UTF-8"]),
                            ('{"a": 1}'.encode("utf-16"), ["line 1, column 1", "UTF-16"])]:
            self.assert_error(self.run_cli("post", "events", "-", input=text), 2, "invalid", *words)

    def test_a_refusal_ends_an_endless_or_a_silent_stream(self):
        endless = self.start_program("yes", "1", stdout=subprocess.PIPE).popen.stdout
        self.addCleanup(endless.close)
        self.assert_error(self.run_cli("post", "nobody", "-", stdin=endless), 1, "not_found")
        silent = self.start_cli("post", "nobody", "-")
        silent.write("1\n")
        self.wait_until(lambda: silent.returncode is not None)
        self.assert_error(silent, 1, "not_found")

    def test_the_count_of_accepted_messages_is_what_the_receiver_gets(self):
        self.start_daemon(mailbox_size="64KiB", message_size="8KiB")
        receiver = self.connect()
        receiver.open("events")
        receiver.request("throttle", on=True)
        lines = "".join(f'[{number},"{"x" * 1000}"]\n' for number in range(1000))
        result = self.run_cli("post", "events", "-", "--timeout", "0", input=lines)
        self.assert_error(result, 1, "full")
        accepted = int(re.search(r"\((\d+) messages were accepted\)", result.stderr)[1])
        receiver.request("throttle", on=False)
        self.assertEqual([receiver.receive().message[0] for _ in range(accepted)], list(range(accepted)))
        self.cli_output("post", "events", '"end"')
        self.assertEqual(receiver.receive().message, "end")

    def test_a_message_too_large_is_refused_without_waiting_for_its_end(self):
        self.start_daemon(message_size="4KiB")
        self.connect().open("events")
        self.assert_error(self.run_cli("post", "events", f'"{"x" * 5000}"'), 1, "too_large", "message_size")
        for options in ([], ["--text"]):
            poster = self.start_cli("post", "events", "-", *options)
            poster.write('1\n"' + "x" * 20_000)
            self.wait_until(lambda: poster.returncode is not None)
            self.assert_error(poster, 1, "too_large", "line 2", "4096", "1 message was accepted")

    def test_text_sends_each_line_as_a_string(self):
        self.assertEqual(self.received('\ufeffplain\r\n\n{"a": é}\t\x01\nlast', "--text", count=4),
                         ['"plain"', '""', '"{\\"a\\": é}\\t\\u0001"', '"last"'])

    def test_text_loses_the_byte_order_mark_of_each_joined_file(self):
        files = ["one\r\n", "", "two\r\nin\ufeffside\r\n", "\r\n", "three\n", ""]
        joined = "".join("\ufeff" + text for text in files)
        self.assertEqual([json.loads(line) for line in self.received(joined, "--text", count=5)],
                         ["one", "two", "in\ufeffside", "", "three"])

    def test_text_as_an_argument_loses_its_byte_order_marks(self):
        receiver = self.connect()
        receiver.open("events")
        for text, sent in (("\ufeffone\n\ufefftwo", "one\ntwo"), ("\ufeff", ""), ("", "")):
            self.cli_output("post", "events", "--text", text)
            self.assertEqual(receiver.receive().message, sent)

    def test_text_with_a_nul_is_refused_as_likely_utf16(self):
        self.connect().open("events")
        for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32"):
            result = self.run_cli("post", "events", "-", "--text", input="hi\r\n".encode(encoding))
            self.assert_error(result, 2, "invalid", "line 1,", "NUL", "UTF-16", "0 messages were accepted")
        result = self.run_cli("post", "events", "-", "--text", input="ok\né\0\n")
        self.assert_error(result, 2, "invalid", "line 2, column 2", "NUL", "1 message was accepted")

    def test_text_that_is_not_utf8_is_refused_with_its_place(self):
        self.connect().open("events")
        result = self.run_cli("post", "events", "-", "--text", input="ok\né ".encode() + b"caf\xe9\n")
        self.assert_error(result, 2, "invalid", "line 2, column 6", "UTF-8", "1 message was accepted")

    def test_a_waiting_stream_exits_3_when_the_daemon_goes(self):
        receiver = self.connect()
        receiver.open("events")
        poster = self.start_cli("post", "events", "-")
        poster.write("1\n")
        receiver.receive()
        self.daemon.kill()
        self.wait_until(lambda: poster.returncode is not None)
        self.assert_error(poster, 3, "disconnected", "accepted")


class Call(CommandTest):
    def test_a_call_prints_the_reply_after_the_listener_has_printed_the_call(self):
        listener = self.start_listener("service", "--reply", '{"ok": true}')
        self.assertEqual(self.cli_output("call", "service", "1"), '{"ok":true}\n')
        piped = self.cli_output("call", "service", "-", input="\ufeff[\r\n 2\r\n]\r\n")
        self.assertEqual(piped, '{"ok":true}\n')
        self.assertEqual(listener.lines, ["1", "[2]"])

    def test_a_call_takes_exactly_one_value_from_its_input(self):
        self.assert_error(self.run_cli("call", "service", "-", input="\n"), 2, "invalid", "empty")
        self.assert_error(self.run_cli("call", "service", "-", input="1\n2\n"), 2, "invalid", "line 2,")

    def test_a_call_to_a_listener_without_a_reply_fails(self):
        self.start_listener("events")
        self.assert_error(self.run_cli("call", "events", "1"), 1, "failed", "--reply")

    def test_a_call_gives_up_at_its_timeout(self):
        self.start_daemon(call_timeout="1h")
        self.connect().open("silent")
        self.assert_error(self.run_cli("call", "silent", "1", "--timeout", "20ms"), 1, "timeout")

    def test_the_error_of_a_callee_is_one_escaped_line_with_its_data(self):
        callee = self.connect()
        callee.open("service")
        caller = self.start_cli("call", "service", "1")
        callee.reply(callee.receive(), None, {"message": "no\n\x1b[31mway", "data": {"retry": 5}})
        caller.wait()
        self.assert_error(caller, 1, "failed", "no\\n\\x1b[31mway", '{"retry":5}')

    def test_data_that_only_repeats_the_error_is_left_out(self):
        self.spawn_lua("""
            local iso = require "isoport"
            iso.register("service", iso.port(function() error("no way", 0) end))
        """)
        self.assertEqual(self.run_cli("call", "service", "1").stderr, "isoport: failed: no way\n")


class Listen(CommandTest):
    def test_a_message_is_printed_at_once_with_its_controls_escaped(self):
        listener = self.start_listener("events")
        self.connect().post("events", ["\x1b[2J\x9b\u202e\n", b"\x00\xff", {1: 2}])
        self.wait_until(lambda: listener.lines)
        self.assertEqual(listener.lines, ['["\\u001b[2J\\u009b\\u202e\\n",{"$bin":"AP8="},{"$map":[[1,2]]}]'])

    def test_a_name_that_is_taken_or_malformed_is_refused(self):
        self.start_listener("events")
        self.assert_error(self.run_cli("listen", "events"), 1, "exists", "events")
        self.assert_error(self.run_cli("listen", "two words"), 1, "invalid")

    def test_a_listener_ends_quietly_as_soon_as_its_reader_does(self):
        listener = self.start_listener("events", stdout=subprocess.PIPE)
        listener.popen.stdout.close()
        self.assertEqual((listener.wait(), listener.stderr), (1, ""))

    def test_a_full_disk_ends_a_listener_and_its_call_is_not_answered(self):
        with open("/dev/full", "wb") as full:
            listener = self.start_listener("events", "--reply", "true", stdout=full)
        self.assertEqual(self.run_cli("call", "events", "1").returncode, 1)
        listener.wait()
        self.assert_error(listener, 1, "failed", "No space left")


class LookupAndWatch(CommandTest):
    def test_lookup_prints_the_port_id_and_waits_only_if_asked(self):
        self.assert_error(self.run_cli("lookup", "late"), 1, "not_found", "late")
        self.assert_error(self.run_cli("lookup", "late", "--wait", "10ms"), 1, "timeout", "late")
        waiter = self.start_cli("lookup", "late", "--wait", "forever")
        self.wait_until(lambda: self.rows("clients", pid=waiter.pid))
        port = self.connect().open("late")
        self.assertEqual((waiter.wait(), waiter.stdout), (0, f"{port}\n"))

    def test_watch_returns_at_once_for_a_port_that_never_was(self):
        for port in (0, 12345):
            self.assertEqual(json.loads(self.cli_output("watch", port))["closed"], {"$port": port})

    def test_watch_returns_when_the_port_closes(self):
        listener = self.start_listener("events")
        port = self.wait_for_name("events")
        watcher = self.start_cli("watch", "events")
        self.wait_until(lambda: self.rows("ports", label="watch"))
        self.assertIsNone(watcher.returncode)
        listener.stop(signal.SIGINT)
        self.assertEqual(watcher.wait(), 0)
        self.assertEqual(json.loads(watcher.stdout)["closed"], {"$port": port})
        self.assertEqual(json.loads(self.cli_output("watch", port))["reason"], "closed")
        self.assert_error(self.run_cli("watch", "events"), 1, "not_found", "events")
