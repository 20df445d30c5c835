"""isoport trace, its methods, and the warning for a mailbox that fills up."""

import json
import os
import signal
import subprocess
import time

import pytest

import access_case
import wire
from trace_case import HOSTILE, TraceTest, only

pytestmark = [pytest.mark.tsan, pytest.mark.transport]


class Events(TraceTest):
    def test_a_call_is_posted_replied_and_handled_under_one_serial(self):
        client = self.start_service()
        self.wait_for_state("idle")
        trace = self.start_following("trace", "--json")
        client.call("svc", {"sleep": 30})
        client.call("svc", "version")
        posted, replied, handled = self.traced(trace)[:3]
        self.assertEqual([event["event"] for event in (posted, replied, handled)],
                         ["posted", "replied", "handled"])
        self.assertEqual(len({event["serial"] for event in (posted, replied, handled)}), 1)
        self.assertEqual((posted["sender"]["id"], posted["name"], posted["call"], posted["message"]),
                         (client.hello["id"], "svc", True, {"sleep": 30}))
        self.assertEqual((replied["receiver"]["id"], replied["message"]), (client.hello["id"], 1))
        self.assertEqual(handled["receiver"]["id"], self.row()["id"])
        self.assertGreaterEqual(handled["duration_ns"], 30e6)
        self.assertLessEqual(handled["duration_ns"], handled["time_ns"] - posted["time_ns"])

    def test_ports_and_isolates_come_and_go_with_their_reasons(self):
        trace = self.start_following("trace", "--json", "doomed")
        script = self.write_lua('require("isoport").port(print); error("on purpose")')
        self.run_cli("spawn", script, "--name", "doomed")
        started, opened, ended, closed = self.traced(trace)
        self.assertEqual((started["event"], started["parent"]["name"]), ("started", "isoport"))
        self.assertEqual((opened["event"], opened["owner"]), ("opened", started["isolate"]))
        self.assertEqual((ended["event"], ended["reason"]), ("ended", "failed"))
        self.assertIn("on purpose", ended["cause"])
        self.assertEqual((closed["event"], closed["port"], closed["reason"]),
                         ("closed", opened["port"], "failed"))

    def test_what_finds_no_room_is_refused_and_not_posted_and_what_waits_dies_with_its_port(self):
        self.start_daemon(mailbox_size="4KiB")
        (slow, port), sender = self.throttled("slow"), self.connect("sender")
        trace = self.start_following("trace", "--json", "slow")
        accepted = self.fill(sender, "slow")
        self.assertEqual(sender.result(sender.start_post("slow", "late", timeout_ms=1)).code, "full")
        slow.request("close", port=port)
        events = self.traced(trace)
        self.assertEqual([(event["code"], event["receiver"]["name"]) for event in only(events, "refused")],
                         [("full", "slow")] * 3)
        self.assertEqual(len(only(events, "posted")), accepted)
        self.assertEqual([event["serial"] for event in only(events, "dead_letter")],
                         [event["serial"] for event in only(events, "posted")])

    def test_a_call_that_times_out_and_its_late_answer_are_shown(self):
        (callee, _), caller = self.holder("mute"), self.connect()
        trace = self.start_following("trace", "--json", "mute")
        call = caller.start_call("mute", 1, timeout_ms=200)
        delivery = callee.receive()
        self.assertEqual(caller.result(call).code, "timeout")
        callee.reply(delivery, None, {"message": "no"})
        callee.request("sync")
        events = self.traced(trace)
        [replied] = only(events, "replied")
        self.assertIn("did not answer", only(events, "timed_out")[0]["cause"])
        self.assertEqual([replied[key] for key in ("reason", "code", "cause")], ["too late", "failed", "no"])

    def test_json_has_the_whole_message_and_text_only_its_start(self):
        self.start_daemon(message_size="256KiB")
        client, _ = self.throttled("sink")
        deep = "x" * 255_000
        for _ in range(30):
            deep = [deep]
        sender, messages = self.connect(), [deep, {"k": list(range(999))}, "\u00e9" * 999]
        whole, short = self.start_following("trace", "--json", "sink"), self.start_following("trace", "sink")
        for message in messages:
            sender.post("sink", message)
        self.assertEqual([event["message"] for event in self.traced(whole)], messages)
        for line, message in zip(self.interrupt(short).lines, messages, strict=True):
            self.assertIn(json.dumps(message, separators=(",", ":"), ensure_ascii=False)[:45], line)
            self.assertTrue(line.endswith(f"... ({len(wire.encode(message))} bytes)"), line)
            self.assertLess(len(line), 250)

    def test_shared_bytes_are_written_out(self):
        self.throttled("sink")
        whole, short = self.start_following("trace", "--json", "sink"), self.start_following("trace", "sink")
        self.lua_lines('local iso = require "isoport"; iso.send("sink", iso.bytes(("\\0"):rep(30000)))')
        self.assertEqual(self.traced(whole)[0]["message"], {"$bin": "A" * 40000})
        self.assertIn('{"$bin":"AAAA', self.interrupt(short).stdout)

    def test_a_socket_is_shown_as_text_and_still_arrives(self):
        address = self.folder / "server"
        script = self.write_lua("""
            local iso, net = require "isoport", require "isoport.net"
            local port, server <close> = iso.port(), net.listen(...)
            iso.register("sink", port)
            iso.send("sink", {net.connect(server.address), ("x"):rep(1000)})
            port:receive()[1]:write("through\\n")
            print(server:accept():read_line())
            iso.exit()
        """)
        short = self.start_following("trace", "sink")
        grants = "--grant", f"listen={address}", "--grant", f"connect={address}"
        self.assertEqual(self.cli_output("run", *grants, script, json.dumps(str(address))), "through\n")
        self.assertIn('["(a socket, left behind)","xxx', self.interrupt(short).stdout)

    def test_a_message_that_was_half_written_when_its_receiver_left_is_dead_and_not_handled(self):
        (receiver, _), sender = self.holder("sink"), self.connect()
        trace = self.start_following("trace", "sink")
        sender.post("sink", bytes(7 << 20))
        self.wait_until(lambda: self.rows("ports", names=["sink"], received=1), "the writing to begin")
        self.disconnect(receiver)
        self.wait_until(lambda: self.status()["dead_letters"] == 1, "the dead letter")
        lines = self.interrupt(trace).stdout
        self.assertIn("its receiver disconnected", lines)
        self.assertNotIn("handled", lines)

    def test_other_peoples_text_stays_text(self):
        client = self.connect(HOSTILE)
        text, data = self.start_following("trace"), self.start_following("trace", "--json")
        client.post(client.request("open", label=HOSTILE), HOSTILE)
        client.receive()
        client.result(client.start_post(HOSTILE, 1))
        events = self.traced(data)
        self.assertEqual([event["event"] for event in events], ["opened", "posted", "handled", "refused"])
        self.assertEqual((events[1]["sender"]["name"], events[1]["message"]), (HOSTILE, HOSTILE))
        self.assertEqual(len(self.interrupt(text).lines), 4)
        self.assert_inert(text.stdout + data.stdout)


class Filters(TraceTest):
    def test_a_pattern_matches_a_misspelt_name_and_only_its_star_is_special(self):
        client = self.connect()
        trace = self.start_following("trace", "--json", "thermo*", "a[b]?")
        for name in ("thermostt", "pump", "abc", "a[b]?"):
            client.result(client.start_post(name, 1))
        self.assertEqual([(event["event"], event["name"], event["code"]) for event in self.traced(trace)],
                         [("refused", "thermostt", "not_found"), ("refused", "a[b]?", "not_found")])

    def test_a_name_matches_what_is_sent_to_its_ports_id_even_before_the_trace(self):
        owner, sender = self.connect(), self.connect("early")
        owner.request("throttle", on=True)
        port, other = owner.open("wanted"), owner.open("other")
        sender.post(port, "before")
        trace = self.start_following("trace", "--json", "wanted")
        sender.post(other, "unwanted")
        sender.post(port, "after")
        self.drain(owner)
        events = self.traced(trace)
        self.assertEqual([(event["event"], event["message"]) for event in events],
                         [("posted", "after"), ("handled", "before"), ("handled", "after")])
        self.assertEqual({event["sender"]["name"] for event in events}, {"early"})

    def test_an_isolate_is_followed_by_name_across_a_restart_and_a_reload(self):
        self.write_service()
        client = self.start_with({"keeper": {"script": "svc.lua", "provides": ["svc"]}})
        self.wait_for_state("idle", "keeper")
        trace = self.start_following("trace", "--json", "keeper")
        client.post("svc", "raise")
        client.call("svc", "restarted")
        client.request("reload_isolate", name="keeper")
        client.call("svc", "reloaded")
        client.call("svc", "seen")
        events = self.traced(trace)
        handled = only(events, "dead_letter") + only(events, "handled")[:2]
        self.assertEqual([event["message"] for event in handled], ["raise", "restarted", "reloaded"])
        self.assertEqual(len({event["receiver"]["id"] for event in handled}), 3)
        self.assertEqual(len(only(events, "posted")), 4)
        self.assertEqual([event["reason"] for event in only(events, "ended")], ["failed", "exited"])

    def test_pools_and_topics_show_the_member_that_handled_it(self):
        members, sender = [self.connect(), self.connect()], self.connect()
        for member in members:
            for kind in ("pool", "topic"):
                member.request("register", name=kind, port=member.open(), kind=kind)
        first, second = ids = [member.hello["id"] for member in members]
        both, one = self.start_following("trace", "--json", "pool", "topic"), self.start_following(
            "trace", "--json", first)
        for name in ("pool", "pool", "topic"):
            sender.post(name, 1)
        for member in members:
            self.assertEqual(len(self.drain(member)), 2)

        def handlers(trace):
            return sorted((event["name"], event["receiver"]["id"])
                          for event in only(self.traced(trace), "handled") if "name" in event)

        self.assertEqual(handlers(both), [(name, id) for name in ("pool", "topic") for id in ids])
        self.assertEqual(handlers(one), [("pool", first), ("topic", first)])

    def test_a_tracer_sees_neither_its_own_traffic_nor_that_of_tracing(self):
        tracers = [self.connect(), self.connect()]
        for tracer in tracers:
            tracer.request("trace")
        tracers[0].post(tracers[0].open(), "own")
        tracers[0].receive()
        tracers[0].request("sync")
        self.assertEqual([len(tracer.request("trace_read")["events"]) for tracer in tracers * 2],
                         [0, 3, 0, 0])


class Tracers(TraceTest):
    def test_a_stopped_tracer_holds_nobody_up_and_is_told_how_many_it_missed(self):
        self.start_daemon(mailbox_size="64MiB", call_timeout="1h")  # the last read brings the whole backlog
        self.throttled("sink")
        sender, trace = self.connect(), self.start_following("trace", "--json", "sink")
        trace.send_signal(signal.SIGSTOP)
        for _ in range(24):
            sender.post("sink", "x" * (1 << 20))
        trace.send_signal(signal.SIGCONT)
        events = self.traced(trace)
        self.assertEqual(events[-1]["event"], "missed")
        self.assertEqual(len(only(events, "posted")) + events[-1]["count"], 24)
        self.assertIn(f"missed {events[-1]['count']} events", trace.stderr)

    def test_an_interrupted_trace_prints_its_whole_backlog_however_long_that_takes(self):
        self.throttled("sink")
        reader, writer = os.pipe()
        sender, trace = self.connect(), self.start_cli("trace", "--json", "sink", stdout=writer)
        os.close(writer)
        trace.wait_for_output("until Ctrl-C")
        for _ in range(14):
            sender.post("sink", "x" * (1 << 17))  # each is more than a pipe holds
        trace.send_signal(signal.SIGINT)
        with open(reader, "rb") as output:
            lines = [line for line in output if not time.sleep(0.5)]  # in all, longer than a stop's deadline
        self.assertEqual((trace.wait(), len(lines)), (0, 14))

    def test_a_wait_ends_with_the_next_event_or_with_the_trace(self):
        tracer, other = self.connect(), self.connect()
        tracer.request("trace")
        wait = tracer.start_request("trace_wait")
        with self.refused("exists"):
            tracer.request("trace_wait")
        other.open()
        tracer.value(wait)
        self.assertEqual([event["event"] for event in tracer.request("trace_read")["events"]], ["opened"])
        wait = tracer.start_request("trace_wait")
        tracer.request("untrace")
        tracer.value(wait)
        with self.refused("not_found", "no trace"):
            tracer.request("trace_read")

    def test_tracers_are_bounded_and_one_that_disconnects_frees_its_place(self):
        tracers = [self.connect() for _ in range(17)]
        for tracer in tracers[:16]:
            tracer.request("trace")
            tracer.start_request("trace_wait")
        with self.refused("limit", "16"):
            tracers[16].request("trace")
        self.disconnect(tracers[0])
        tracers[16].request("trace")

    def test_bad_params_are_refused(self):
        client = self.connect()
        for params in ({"filter": "a"}, {"filter": [""]}, {"filter": [["a"]]}, {"filter": ["a"] * 65},
                       {"filter": ["a", "b\0"]}, {"filter": ["a" * 256]}, {"kind": "all"}):
            with self.subTest(params), self.refused("invalid"):
                client.request("trace", **params)

    def test_it_ends_after_a_count_a_time_or_its_reader(self):
        self.assertEqual(self.cli_output("trace", "--for", "1ms"), "")
        counted = self.start_following("trace", "--count", "2")
        piped = self.start_cli("trace", stdout=subprocess.PIPE)
        piped.popen.stdout.close()
        self.assertEqual(piped.wait(), 1)
        for _ in range(3):
            self.observer.open()
        self.assertEqual((counted.wait(), len(counted.lines)), (0, 2))


class Timeline(TraceTest):
    def entries(self, *phases):
        entries = json.loads((self.folder / "timeline.json").read_text())["traceEvents"]
        return [entry for entry in entries if entry["ph"] in phases]

    def test_each_message_has_an_arrow_from_its_send_to_a_slice_that_overlaps_no_other(self):
        self.start_service()
        self.wait_for_state("idle")
        client = self.connect(HOSTILE)
        trace = self.start_following("trace", "--timeline", "timeline.json")
        for call in [client.start_call("svc", {"sleep": 200}) for _ in range(3)]:
            client.value(call)
        self.wait_until(lambda: trace.stdout.count(" handled ") == 3)
        self.interrupt(trace)
        tracks = {entry["tid"]: entry["args"]["name"] for entry in self.entries("M")}
        slices = {(entry["tid"], entry["ts"]): entry for entry in self.entries("X")}
        starts, ends = self.entries("s"), self.entries("f")
        self.assertEqual(len({start["id"] for start in starts}), 3)
        for start, end in zip(starts, ends, strict=True):
            self.assertEqual(start["id"], end["id"])
            self.assertIn('a"];', tracks[start["tid"]])
            self.assertIn("(svc)", tracks[end["tid"]])
            self.assertEqual(slices[start["tid"], start["ts"]]["name"], "posted svc")
            self.assertGreaterEqual(slices[end["tid"], end["ts"]]["dur"], 200_000)
            self.assertLess(start["ts"], end["ts"])
        self.assertEqual(len({end["tid"] for end in ends}), 3)
        self.assert_inert("".join(tracks.values()))

    def test_it_is_whole_when_the_daemon_dies(self):
        trace = self.start_following("trace", "--timeline", "timeline.json")
        self.observer.open()
        trace.wait_for_output("opened")
        self.daemon.kill()
        self.assertEqual(trace.wait(), 3)
        self.assertEqual([entry["name"] for entry in self.entries("i")], ["opened"])

    def test_a_file_that_cannot_be_written_is_an_error(self):
        for path, cause in (("absent/timeline.json", "No such file"), ("/dev/full", "No space")):
            result = self.run_cli("trace", "--timeline", path, "--for", "1ms")
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"cannot write {path}: {cause}", result.stderr)


@access_case.needs_root
class Rights(access_case.AccessTest):
    def test_only_an_administrator_traces_and_only_while_it_is_one(self):
        self.start_with(access_case.rule(access_case.ALICE, admin=True))
        alice = self.connect_as(access_case.ALICE)
        alice.request("trace")
        self.reload_with(access_case.rule(access_case.ALICE, inspect=True))
        for method in ("trace_read", "trace_wait", "trace"):
            with self.refused("denied", "admin"):
                alice.request(method)


class Crowding(TraceTest):
    limits = {"mailbox_size": "16KiB"}

    def warnings(self):
        return [line for line in self.daemon.log.splitlines() if "three quarters" in line]

    def test_the_log_hears_once_and_again_only_after_the_mailbox_has_drained(self):
        (slow, _), sender = self.throttled("slow"), self.connect("eager")
        for _ in range(10):
            sender.post("slow", bytes(1024))
        self.assertEqual(self.warnings(), [])
        sender.post("slow", bytes(1024))
        [line] = self.warnings()
        for word in (f"(slow, pid {os.getpid()}) of uid {os.geteuid()}", "(eager, ",
                     f" {self.rows('clients', name='slow')[0]['queued_bytes']} bytes queued"):
            self.assertIn(word, line)
        self.fill(sender, "slow")
        self.assertEqual(len(self.warnings()), 1)
        self.drain(slow)
        slow.request("throttle", on=True)
        self.fill(sender, "slow")
        self.assertEqual(len(self.warnings()), 2)

    def test_an_isolate_is_named(self):
        self.spawn_lua('local iso = require "isoport"; iso.register("deaf", iso.port())')
        self.fill(self.connect(), "deaf")
        [line] = self.warnings()
        self.assertRegex(line, r"the mailbox of isolate \d+ \(\w+\.lua\) is over")

    def test_what_a_topics_member_misses_is_traced_and_each_gap_is_among_the_events(self):
        (slow, port), sender = self.throttled(), self.connect("sender")
        slow.request("register", name="news", port=port, kind="topic")
        self.fill(sender, port)
        sender.post("news", "first")
        trace, graph = self.start_following("trace", "--json", "news"), self.start_following("graph", "news")
        sender.post("news", "second")
        sender.post("news", "third")
        self.assertEqual([(event["code"], event["sender"]["name"], event["receiver"]["id"], event["message"])
                          for event in only(self.traced(trace), "refused")],
                         [("full", "sender", slow.hello["id"], message) for message in ("second", "third")])
        self.assertIn("2 refused", self.interrupt(graph).stdout)
        [gap] = [event for event in json.loads(self.cli_output("events", "--json"))
                 if event.get("name") == "news"]
        self.assertEqual((gap["receiver"]["id"], gap["message"], gap["count"]),
                         (slow.hello["id"], "first", 1))

    def test_a_names_own_queue_is_named(self):
        member, sender = self.connect(), self.connect()
        member.request("register", name="jobs", port=member.open(), kind="pool", concurrency=1)
        for _ in range(13):
            sender.start_call("jobs", bytes(1024))
        self.daemon.wait_for_output('the queue of the name "jobs" is over three quarters full')

    def test_the_warnings_are_bounded_overall(self):
        sender = self.connect()
        for _ in range(60):
            sender.post(self.throttled()[1], bytes(13 * 1024))
        self.assertTrue(20 <= len(self.warnings()) < 60, self.warnings())
