"""The sensor gateway in conf/examples, run from its own files, and the commands of docs/gateway.md."""

import contextlib
import itertools
import json
import os
import re
import shlex
import socket
import sys
import threading
from collections import Counter

import harness
import isoport
from harness import DEADLINE
from manual_commands import check_commands
from net_case import read_all, read_line, reset

ROOT, BUILD = harness.SOURCE, harness.BUILD
COMPILER = " ".join([os.environ.get("CC", "cc"), os.environ.get("CFLAGS", ""), os.environ.get("LDFLAGS", ""),
                     "-Wall -Wextra -Werror"])
NOT_A_READING = 'expected a line such as "boiler 71.5 C"'


class GatewayTest(harness.SystemTest):
    def setUp(self):
        super().setUp()
        self.address, self.upstream_address = self.reserve_address(), self.reserve_address()
        self.example = self.folder / "conf/examples/gateway"
        for path in (ROOT / "conf/examples/gateway").glob("*.*"):
            self.write_file(path.relative_to(ROOT), self.on_free_ports(path.read_text()))
        self.provide_the_build()

    def reserve_address(self):
        """A socket that is bound and not listening keeps other tests off the port while its user is down."""
        reservation = socket.socket()
        self.addCleanup(reservation.close)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return reservation.getsockname()

    def on_free_ports(self, text):
        ports = {"7070": self.address[1], "7071": self.upstream_address[1]}
        return re.sub(r"\b707[01]\b", lambda match: str(ports[match[0]]), text)

    def provide_the_build(self):
        """Lets a shell find the programs and libraries under test as if they were installed."""
        libraries = BUILD / "client/lib/.libs"
        self.write_file("lib/isoport.pc", "Name: isoport\nDescription: The build\nVersion: 0\n"
                                          f'Cflags: -I"{ROOT}/client/lib" -I"{ROOT}/proto"\n'
                                          f'Libs: -L"{libraries}" -lisoport\n')
        programs = {"cc": COMPILER, "python3": f"{shlex.quote(sys.executable)} -B",
                    "isoport": shlex.quote(harness.ISOPORT),
                    "isoportd": shlex.join([harness.ISOPORTD, *self.daemon_options()])}
        path = os.environ["PATH"]
        for name, command in programs.items():
            script = f'#!/bin/sh\nPATH={shlex.quote(path)}\nexec {command} "$@"\n'
            self.write_file(f"bin/{name}", script).chmod(0o755)
        self.environment.update(
            PATH=f"{self.folder}/bin:{path}", HOME=self.folder, LD_LIBRARY_PATH=libraries,
            PKG_CONFIG_PATH=f"{self.folder}/lib:{os.environ.get('PKG_CONFIG_PATH', '')}",
            PYTHONPATH=ROOT / "client/python", PYTHONUTF8=1)

    def start(self, *flags, queue=(), **settings):
        path = self.example / "isoport.json"
        config = json.loads(path.read_text())
        config["queues"]["uplink"].update(queue)
        for message in (entry.get("message", {}) for entry in config["isolates"].values()):
            message.update({key: settings[key] for key in settings.keys() & message.keys()})
        path.write_text(json.dumps(config))
        self.launch_daemon(harness.ISOPORTD, "--config", path, *flags)
        self.cli_output("start", "listener")

    def start_upstream(self):
        return self.start_program(sys.executable, "-B", self.example / "upstream.py")

    def start_alerts(self):
        alerts = self.start_program(sys.executable, "-B", self.example / "alerts.py", 80)
        alerts.wait_for_output("watching")
        return alerts

    def device(self):
        return self.dial(self.address)

    def dial(self, address):
        def connect():
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(address, DEADLINE)

        connection = self.wait_until(connect, f"a listener at {address}")
        self.addCleanup(connection.close)
        return connection

    def send(self, data, device=None):
        """Ends the connection, and gives its answers. By then every reading has been published."""
        device = device or self.device()
        device.sendall(data)
        device.shutdown(socket.SHUT_WR)
        return read_all(device).decode().splitlines()

    def settle(self, device, data=b""):
        """Waits until the lines have been published, and stays connected."""
        device.sendall(data + b"?\n")
        self.assertIn(NOT_A_READING.encode(), read_line(device))
        return device

    def retained(self, prefix):
        """The values of the names with this prefix, by sensor."""
        with isoport.connect(self.socket_path) as client:
            return {row.name.removeprefix(prefix): row.value for row in client.retained(f"{prefix}*")}

    def current(self):
        return {sensor: reading["celsius"] for sensor, reading in self.retained("readings.").items()}

    def counts(self):
        return {sensor: row["count"] for sensor, row in self.retained("statistics.").items()}

    def wait_for_counts(self, counts):
        with contextlib.suppress(AssertionError):
            self.wait_until(lambda: self.counts() == counts)
        self.assertEqual(self.counts(), counts)

    def wait_for_backlog(self, count):
        """Waits until the queue has this many jobs on the disk."""
        def backlog():
            [queue] = self.rows("queues")
            return queue["waiting"] + queue["running"]

        self.wait_until(lambda: backlog() == count, f"a backlog of {count}")

    def wait_for_no_devices(self):
        self.wait_until(lambda: len(self.rows("isolates")) == 3, "the connections' isolates to end")

    @contextlib.contextmanager
    def meanwhile(self, step):
        """Repeats `step` in a thread, and raises what it raised."""
        done, errors = threading.Event(), []

        def repeat():
            try:
                while not done.is_set():
                    step()
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        if errors:
            raise errors[0]


class Lines(GatewayTest):
    def test_lines_as_devices_send_them_read_like_clean_ones(self):
        self.start()
        forms = ["{} 21.5 C\n", "{} 21.5 C\r\n", "  {} \t 21.5\tC \r\n", "{} 21.5 C", "{} 21.5 C\r",
                 "{} +021.50C\n", "\n \r\n{} 21.5 °C\n\n", "\ufeff{} 21.5 C\n"]
        for index, form in enumerate(forms):
            self.assertEqual(self.send(form.format(f"s{index}").encode()), [], form)
        sensors = [f"s{index}" for index in range(len(forms))]
        self.assertEqual(self.current(), dict.fromkeys(sensors, 21.5))
        self.wait_for_counts(dict.fromkeys(sensors, 1))

    def test_a_bad_line_gets_one_answer_and_costs_nothing_else(self):
        self.start()
        causes = {
            NOT_A_READING: [b"a", b"a 1", b"a 1 F", b"a 1,5 C", b"a nan C", b"a 0x1 C", b"a b 1 C", b"\xff"],
            "a temperature is": [b"a 1.2.3 C", b"a -274 C", b"a " + b"9" * 200 + b" C"],
            "a name is at most": [b"n" * 65 + b" 1 C", b"\xff 1 C"],
            "a name has no": [name + b" 1 C" for name in (b"\x1b[2J", b"a\0", b"a\x7f", b"a*", b"a@", b"a@b",
                                                          "\x9b2J".encode(), "a\u202e".encode())],
            "longer than 256": [b" " * size + b"a 1 C" for size in (252, 256, 507, 512, 100_000)],
        }
        cases = [(line, cause) for cause, lines in causes.items() for line in lines]
        answers = self.send(b"".join(line + b"\r\n" + b"good 1 C".ljust(256) + b"\r\n" for line, _ in cases))
        self.assertEqual(len(answers), len(cases), answers)
        for index, (_, cause) in enumerate(cases):
            self.assertIn(f"error: line {2 * index + 1}: {cause}", answers[index])
            self.assertTrue(answers[index].isprintable(), answers[index])
        self.wait_for_counts({"good": len(cases)})
        self.assertEqual(self.daemon.log, "")

    def test_a_device_that_never_reads_or_has_gone_has_its_readings_counted(self):
        self.start()
        deaf = socket.socket()
        self.addCleanup(deaf.close)
        deaf.settimeout(DEADLINE)
        deaf.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)  # Keeps the gateway's send buffer small.
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.connect(self.address)
        deaf.sendall(b"?\n" * 5000 + b"deaf 1 C\n")
        with self.device() as gone:
            gone.sendall(b"?\ngone 1 C\n" * 1000)
        self.wait_for_counts({"deaf": 1, "gone": 1000})
        self.assertLess(len(self.send(b"", deaf)), 5000)

    def test_a_silent_device_is_hung_up_on(self):
        self.start(idle_ms=20)
        self.assertEqual(read_all(self.device()), b"")

    def test_a_device_is_told_when_the_queue_is_full_and_its_sensor_still_counts(self):
        self.start(queue={"max_size": "1KiB"}, max_sensors=2)
        answers = self.send(b"a 1 C\n" * 100 + b"b 2 C\nc 3 C\n")
        self.assertRegex(answers[-2], "^error: line 101: .*uplink")
        self.assertEqual(answers[-1], "error: line 102: too many sensors")
        self.assertEqual(self.current(), {"a": 1, "b": 2})
        self.wait_for_backlog(102 - len(answers))

    def test_sensors_past_the_limit_are_refused_until_one_is_cleared(self):
        self.start()
        lines = [b"a* 1 C\n", b"a@b 1 C\n", *(b"%064d 1 C\n" % number for number in [*range(1002), 0])]
        self.assertEqual(self.send(b"".join(lines))[2:],
                         [f"error: line {number}: too many sensors" for number in (1003, 1004)])
        self.wait_for_counts({"%064d" % number: 1 if number else 2 for number in range(1000)})
        self.cli_output("retained", "*.%064d" % 0, "--clear")
        self.cli_output("reload", "listener")
        self.assertEqual(self.send(b"a 1 C\nb 1 C\n"), ["error: line 2: too many sensors"])
        self.assertEqual(len(self.current()), 1000)

    def test_readings_that_the_aggregator_has_no_room_for_are_logged_and_still_queued(self):
        self.start("--limit", "mailbox_size=64KiB")
        self.cli_output("pause", "aggregator")
        self.assertEqual(self.send(b"a 1 C\n" * 2000), [])
        self.cli_output("resume", "aggregator")
        self.wait_until(lambda: not self.rows("isolates", name="aggregator")[0]["queued"])
        self.send(b"b 1 C\n")
        self.daemon.wait_for_output(" readings\n")
        [missed] = re.findall(r"fell behind, and missed (\d+) readings", self.daemon.log)
        self.wait_for_counts({"a": 2000 - int(missed), "b": 1})
        self.wait_for_backlog(2001)

    def test_names_stay_text_and_strange_publishes_hurt_nobody(self):
        upstream = self.start_upstream()
        self.start()
        alerts = self.start_alerts()
        strange = [None, 1, [], {"celsius": "99"}, b"\xff", float("nan")]
        for value in strange:
            self.observer.post("readings.strange", value, publish=True)
        names = sorted(["%s%n", "$port", '"$(x)"\\', "küche"])
        self.assertEqual(self.send("".join(f"{name} 99 C\n" for name in names).encode()), [])
        alerts.wait_for_output("küche is at 99 C\n")
        self.assertEqual(alerts.lines[1:], [f"ALERT readings.{name} is at 99 C" for name in names])
        self.wait_for_counts(dict.fromkeys(names, 1))
        self.assertEqual(self.rows("isolates", name="aggregator")[0]["restarts"], 0)
        self.wait_for_backlog(0)
        self.assertEqual([line.split()[1].removeprefix("readings.") for line in upstream.lines],
                         ["strange"] * len(strange) + names)

        [command] = re.findall(r"cc query\.c .*\)", (self.example / "query.c").read_text())
        query = self.run_program("sh", "-c", f"{command} && ./query", cwd=self.example)
        self.assertEqual([line.split()[-1].removeprefix("statistics.") for line in query.lines[1:]], names)
        self.daemon.stop()
        query = self.run_program(self.example / "query")
        self.assertEqual((query.returncode, query.stdout), (1, ""))
        self.assertRegex(query.stderr, "^query: disconnected: ")


class FarEnd:
    """The server upstream, driven by the test one line at a time."""

    def __init__(self, test):
        self.server = socket.create_server(test.upstream_address)
        self.server.settimeout(DEADLINE)
        self.link = None
        test.addCleanup(self.close)

    def accept(self):
        self.hang_up()
        self.link = self.server.accept()[0]
        self.link.settimeout(DEADLINE)

    def read(self):
        return json.loads(read_line(self.link))

    def acknowledge(self, job):
        self.link.sendall(b"%d\n" % job["id"])
        return job

    def take(self, count):
        return [self.acknowledge(self.read()) for _ in range(count)]

    def hang_up(self):
        if self.link:
            self.link.close()

    def close(self):
        self.server.close()
        self.hang_up()


class Uplink(GatewayTest):
    def test_every_reading_arrives_in_order_through_an_outage_and_two_kills(self):
        sent = [(f"s{number % 7}", number) for number in range(120)]

        def send(readings):
            self.assertEqual(self.send("".join("%s %d C\n" % each for each in readings).encode()), [])

        far_end = FarEnd(self)
        self.start(queue={"backoff": "10ms"})
        send(sent[:30])
        far_end.accept()
        arrived = far_end.take(20)
        unacknowledged = far_end.read()
        far_end.close()

        send(sent[30:60])
        self.wait_until(lambda: self.observer.request("job", id=unacknowledged["id"])["attempts"] > 2,
                        "attempts while the link is down")
        self.wait_for_backlog(40)
        self.daemon.kill()
        self.start()
        send(sent[60:90])
        far_end = FarEnd(self)
        far_end.accept()
        arrived += far_end.take(30)
        self.assertEqual(arrived[20], unacknowledged)

        unacknowledged = far_end.read()
        self.wait_for_backlog(40)
        self.daemon.kill()
        self.start()
        send(sent[90:])
        far_end.accept()
        arrived += far_end.take(70)
        self.assertEqual(arrived[50], unacknowledged)

        self.wait_for_backlog(0)
        self.assertEqual([(job["name"], job["reading"]["celsius"]) for job in arrived],
                         [(f"readings.{sensor}", celsius) for sensor, celsius in sent])
        self.assertTrue(all(one["id"] < later["id"] for one, later in itertools.pairwise(arrived)))

    def test_only_its_own_acknowledgement_completes_a_job(self):
        far_end = FarEnd(self)
        self.start(queue={"backoff": "1ms"})
        self.send(b"a 1 C\nb 2 C\n")
        far_end.accept()
        first = far_end.read()
        for upset in (lambda: far_end.acknowledge({"id": first["id"] + 1}), far_end.hang_up,
                      lambda: self.cli_output("kill", "uploader")):
            upset()
            far_end.accept()
            self.assertEqual(far_end.read(), first)
        far_end.acknowledge(first)
        self.assertEqual(far_end.take(1)[0]["name"], "readings.b")

    def test_a_silent_far_end_is_hung_up_on_and_tried_again(self):
        far_end = FarEnd(self)
        self.start(timeout_ms=20)
        self.send(b"a 1 C\n")
        lines = []
        while len(lines) < 2:
            far_end.accept()
            lines += read_all(far_end.link).splitlines()
        self.assertEqual([json.loads(line)["name"] for line in lines], ["readings.a"] * 2)

    def test_the_stand_in_acknowledges_a_repeat_and_prints_it_once(self):
        upstream = self.start_upstream()
        for ids in [1, 2], [2, 3]:
            lines = "".join(json.dumps({"id": id, "name": "a", "reading": id}) + "\n" for id in ids)
            link = self.dial(self.upstream_address)
            self.assertEqual(self.send(lines.encode() + b'{"id": 4', link), [str(id) for id in ids])
        self.assertEqual(upstream.lines, [f"upstream: a {id}" for id in (1, 2, 3)])


class Recovery(GatewayTest):
    def start_with_state(self):
        """Gives a connected device, which has sent two readings."""
        self.start()
        device = self.settle(self.device(), b"boiler 71.5 C\nfreezer -18 C\n")
        self.wait_for_counts({"boiler": 1, "freezer": 1})
        return device

    def assert_recovered(self, device=None):
        self.assertEqual(self.current(), {"boiler": 71.5, "freezer": -18})
        self.assertEqual(self.send(b"boiler 72 C\n", device), [])
        self.wait_for_counts({"boiler": 2, "freezer": 1})
        self.assertEqual(self.retained("statistics.")["boiler"],
                         {"count": 2, "sum": 143.5, "min": 71.5, "max": 72, "last": 72})
        self.wait_for_backlog(3)

    def test_a_killed_connection_costs_only_itself(self):
        device = self.start_with_state()
        other = self.settle(self.device())
        self.cli_output("kill", "device-%s:%d" % device.getsockname())
        self.assertEqual(read_all(device), b"")
        self.assert_recovered(other)

    def test_a_killed_listener_takes_devices_again(self):
        device = self.start_with_state()
        self.cli_output("kill", "listener")
        self.assertEqual(read_all(device), b"")
        self.assert_recovered()

    def test_a_killed_aggregator_counts_no_reading_twice_and_devices_stay(self):
        device = self.start_with_state()
        self.cli_output("kill", "aggregator")
        self.cli_output("start", "aggregator")
        self.assert_recovered(device)

    def test_a_stopped_daemon_keeps_values_statistics_and_backlog(self):
        self.start_with_state()
        self.assertEqual((self.daemon.stop(), self.daemon.log), (0, ""))
        self.start()
        self.assert_recovered()

    def test_late_alerts_get_the_current_values_and_report_each_crossing_once(self):
        self.start()
        self.send(b"cooled 90 C\ncooled 20 C\nhot 20 C\nhot 95 C\n")
        alerts = self.start_alerts()
        self.send(b"hot 96 C\na 80 C\na 81 C\na 82 C\na 79 C\na 78 C\n")
        alerts.wait_for_output("79 C\n")
        self.daemon.stop()
        self.start()
        alerts.wait_for_output("missed")
        self.send(b"a 90.5 C\n")
        alerts.wait_for_output("90.5 C\n")
        self.assertEqual(alerts.lines[1:], ["ALERT readings.hot is at 95 C", "ALERT readings.a is at 81 C",
                                            "clear readings.a is at 79 C", "readings may have been missed",
                                            "ALERT readings.a is at 90.5 C"])

    def test_a_device_that_dies_anywhere_in_a_line_leaves_no_false_reading(self):
        self.start_with_state().close()
        line = "boiler 71.5 °C".encode()
        for size, die in itertools.product(range(len(line)), (socket.socket.close, reset)):
            device = self.settle(self.device())
            device.sendall(line[:size])
            die(device)
        self.wait_for_no_devices()
        self.assertEqual(self.daemon.log, "")
        self.assert_recovered()

    def test_reloads_under_traffic_drop_no_device_and_no_reading(self):
        upstream = self.start_upstream()
        self.start()
        steady, sent = self.device(), {"steady": 0, "brief": 0}

        def stream():
            self.settle(steady, b"steady 1 C\n" * 5)
            sent["steady"] += 5

        def visit():
            with socket.create_connection(self.address, DEADLINE) as device:
                self.assertEqual(self.send(b"brief 1 C\n", device), [])
            sent["brief"] += 1

        with self.meanwhile(stream), self.meanwhile(visit):
            for name in ("listener", "aggregator", "uploader") * 3:
                before = dict(sent)
                self.cli_output("reload", name)
                self.wait_until(lambda: all(sent[kind] > before[kind] for kind in sent), "more traffic")
        self.wait_for_counts(sent)
        self.wait_for_backlog(0)
        self.assertEqual(Counter(line.split()[1].removeprefix("readings.") for line in upstream.lines), sent)


def without_times(line):
    """Also sorts the keys of a line of JSON, since a Lua table has no order."""
    line = re.sub(r"\b\d{13}\b", "0", line)
    return json.dumps(json.loads(line), sort_keys=True) if line.startswith("{") else line


class Manual(GatewayTest):
    def test_the_commands_print_what_the_page_says(self):
        page = self.on_free_ports((ROOT / "docs/gateway.md").read_text())
        steps = re.findall(r"```sh\n(.*?)```\n(?:```text\n(.*?)```)?", page, re.DOTALL)
        self.assertGreaterEqual(len(steps), 7)
        shell = self.start_program("bash")
        expected = []
        for commands, output in steps:
            shell.write(f"{check_commands(commands, self.folder)}echo next\n")
            expected += [*output.splitlines(), "next"]
            self.wait_until(lambda: len(shell.lines) >= len(expected), f"the output of:\n{commands}")
            # Some lines come from the background, so their place among a step's lines varies.
            self.assertCountEqual(map(without_times, shell.lines), map(without_times, expected), shell)
        self.assertEqual(shell.wait(), 0)
        self.assertEqual(re.findall(r"^isoportd?: .*", shell.stderr, re.MULTILINE), [])
