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

import harness
from harness import DEADLINE
from manual_commands import check_commands
from net_case import read_all, read_line, reset

ROOT, BUILD = harness.SOURCE, harness.BUILD
COMPILER = " ".join([os.environ.get("CC", "cc"), os.environ.get("CFLAGS", ""), os.environ.get("LDFLAGS", ""),
                     "-Wall -Wextra -Werror"])
NOT_A_READING = 'expected a line such as "boiler 71.5 C"'
NEVER = 3_600_000


class GatewayTest(harness.SystemTest):
    def setUp(self):
        super().setUp()
        # Bound and not listening, this keeps other tests off the port while the gateway is down.
        reservation = socket.socket()
        self.addCleanup(reservation.close)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self.address = reservation.getsockname()
        self.example = self.folder / "conf/examples/gateway"
        self.file = self.example / "data/statistics.json"
        for path in (ROOT / "conf/examples/gateway").glob("*.*"):
            self.write_file(path.relative_to(ROOT), self.on_free_port(path.read_text()))
        self.provide_the_build()

    def on_free_port(self, text):
        return text.replace("7070", str(self.address[1]))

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

    def start(self, *flags, **settings):
        path = self.example / "isoport.json"
        config = json.loads(path.read_text())
        for entry in config["isolates"].values():
            entry["message"].update({key: settings[key] for key in settings.keys() & entry["message"].keys()})
        path.write_text(json.dumps(config))
        self.launch_daemon(harness.ISOPORTD, "--config", path, *flags)
        self.cli_output("start", "listener")
        self.cli_output("start", "aggregator")

    def start_alerts(self):
        alerts = self.start_program(sys.executable, "-B", self.example / "alerts.py", 80)
        alerts.wait_for_output("watching")
        return alerts

    def device(self):
        def dial():
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(self.address, DEADLINE)

        device = self.wait_until(dial, "the listener")
        self.addCleanup(device.close)
        return device

    def send(self, data, device=None):
        """Ends the connection, and gives its answers. By then every reading has been posted."""
        device = device or self.device()
        device.sendall(data)
        device.shutdown(socket.SHUT_WR)
        return read_all(device).decode().splitlines()

    def settle(self, device, data=b""):
        """Waits until the lines have been posted, and stays connected."""
        device.sendall(data + b"?\n")
        self.assertIn(NOT_A_READING.encode(), read_line(device))
        return device

    def statistics(self):
        return self.observer.call("statistics", None)

    def counts(self, statistics=None):
        return {sensor["name"]: sensor["count"] for sensor in (statistics or self.statistics())["sensors"]}

    def total(self, statistics):
        return sum(self.counts(statistics).values())

    def saved(self):
        return json.loads(self.file.read_text()) if self.file.exists() else None

    def wait_for_save(self):
        statistics = self.statistics()
        self.wait_until(lambda: self.saved() == statistics, "a save")
        return statistics

    def wait_for_no_devices(self):
        self.wait_until(lambda: len(self.rows("isolates")) == 2, "the connections' isolates to end")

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
        expected = [{"name": f"s{index}", "count": 1, "sum": 21.5, "min": 21.5, "max": 21.5, "last": 21.5}
                    for index in range(len(forms))]
        self.assertEqual(self.statistics(), {"sensors": expected, "missed": 0, "refused": 0})

    def test_a_bad_line_gets_one_answer_and_costs_nothing_else(self):
        self.start()
        causes = {
            NOT_A_READING: [b"a", b"a 1", b"a 1 F", b"a 1,5 C", b"a nan C", b"a 0x1 C", b"a b 1 C", b"\xff"],
            "a temperature is": [b"a 1.2.3 C", b"a -274 C", b"a " + b"9" * 200 + b" C"],
            "a name is": [name + b" 1 C" for name in (b"n" * 65, b"\x1b[2J", b"a\0", b"\xff", b"a\x7f",
                                                      "\x9b2J".encode(), "a\u202e".encode())],
            "longer than 256": [b" " * size + b"a 1 C" for size in (252, 256, 507, 512, 100_000)],
        }
        cases = [(line, cause) for cause, lines in causes.items() for line in lines]
        answers = self.send(b"".join(line + b"\r\n" + b"good 1 C".ljust(256) + b"\r\n" for line, _ in cases))
        self.assertEqual(len(answers), len(cases), answers)
        for index, (_, cause) in enumerate(cases):
            self.assertIn(f"error: line {2 * index + 1}: {cause}", answers[index])
        self.assertEqual((self.counts(), self.daemon.log), ({"good": len(cases)}, ""))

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
        self.wait_until(lambda: self.counts() == {"deaf": 1, "gone": 1000})
        self.assertLess(len(self.send(b"", deaf)), 5000)

    def test_a_silent_device_is_hung_up_on(self):
        self.start(idle_ms=20)
        self.assertEqual(read_all(self.device()), b"")

    def test_a_device_is_told_when_nobody_takes_its_reading(self):
        self.start()
        self.cli_output("stop", "aggregator")
        self.assertEqual(self.send(b"a 1 C\n"), ["error: line 1: nobody takes readings now; send it again"])

    def test_sensors_past_the_limit_are_refused_and_the_others_go_on(self):
        self.start(save_ms=10)
        self.send(b"".join(b"%064d 1 C\n" % number for number in [*range(1002), 0]))
        statistics = self.wait_for_save()
        self.assertEqual((len(statistics["sensors"]), statistics["refused"]), (1000, 2))
        self.assertEqual(statistics["sensors"][0]["count"], 2)

    def test_readings_that_the_aggregator_has_no_room_for_are_counted(self):
        self.start("--limit", "mailbox_size=64KiB")
        self.statistics()
        self.cli_output("pause", "aggregator")
        self.assertEqual(self.send(b"a 1 C\n" * 2000), [])
        self.cli_output("resume", "aggregator")
        taken = self.counts()["a"]
        self.send(b"a 1 C\n")
        self.assertEqual((self.counts(), self.statistics()["missed"]), ({"a": taken + 1}, 2000 - taken))
        self.assertLess(taken, 2000)

    def test_names_stay_text_and_strange_posts_hurt_no_subscriber(self):
        self.start()
        alerts = self.start_alerts()
        strange = [None, 1, [], {"sensor": 1, "celsius": 99}, {"sensor": "a", "celsius": "99"},
                   {"sensor": "a", "celsius": float("nan")}, {"sensor": "\x1b[2J\nALERT", "celsius": 99}]
        for value in strange:
            self.observer.post("readings", value)
        self.assertEqual(self.statistics()["refused"], len(strange))
        names = ["%s%n", "$port", '"$(x)"\\', "küche"]
        self.assertEqual(self.send("".join(f"{name} 99 C\n" for name in names).encode()), [])
        alerts.wait_for_output("küche' is at 99 C\n")
        self.assertEqual(alerts.lines[1:], [r"ALERT '\x1b[2J\nALERT' is at 99 C",
                                            *(f"ALERT {name!r} is at 99 C" for name in names)])

        [command] = re.findall(r"cc query\.c .*\)", (self.example / "query.c").read_text())
        query = self.run_program("sh", "-c", f"{command} && ./query", cwd=self.example)
        self.assertEqual([line.split()[-1] for line in query.lines[1:-1]], names, query)
        self.cli_output("stop", "aggregator")
        query = self.run_program(self.example / "query")
        self.assertEqual((query.returncode, query.stdout), (1, ""))
        self.assertRegex(query.stderr, "^query: not_found: .*aggregator is stopped")


class Recovery(GatewayTest):
    def start_with_state(self):
        """Gives a connected device, and the statistics that are saved."""
        self.start(save_ms=10)
        return self.settle(self.device(), b"boiler 71.5 C\nfreezer -18 C\n"), self.wait_for_save()

    def assert_recovered(self, before, device=None):
        self.assertEqual((self.statistics(), self.saved()), (before, before))
        self.assertEqual(self.send(b"boiler 72 C\n", device), [])
        self.assertEqual(self.counts(self.wait_for_save()), {"boiler": 2, "freezer": 1})

    def test_a_killed_connection_costs_only_itself(self):
        device, before = self.start_with_state()
        other = self.settle(self.device())
        self.cli_output("kill", "device-%s:%d" % device.getsockname())
        self.assertEqual(read_all(device), b"")
        self.assert_recovered(before, other)

    def test_a_killed_listener_takes_devices_again(self):
        device, before = self.start_with_state()
        self.cli_output("kill", "listener")
        self.assertEqual(read_all(device), b"")
        self.assert_recovered(before)

    def test_a_killed_aggregator_has_its_saved_state_and_devices_stay(self):
        device, before = self.start_with_state()
        self.cli_output("kill", "aggregator")
        self.assert_recovered(before, device)
        self.assertEqual(self.rows("isolates", name="aggregator")[0]["restarts"], 1)

    def test_killed_alerts_start_again_and_report_each_crossing_once(self):
        device, before = self.start_with_state()
        self.start_alerts().kill()
        self.assert_recovered(before, device)
        alerts = self.start_alerts()
        self.send(b"a 80 C\na 81 C\na 82 C\na 79 C\na 78 C\na 90.5 C\n")
        alerts.wait_for_output("90.5 C\n")
        self.assertEqual(alerts.lines[1:],
                         ["ALERT 'a' is at 81 C", "clear 'a' is at 79 C", "ALERT 'a' is at 90.5 C"])

    def test_a_device_that_dies_anywhere_in_a_line_leaves_no_false_reading(self):
        device, before = self.start_with_state()
        device.close()
        line = "boiler 71.5 °C".encode()
        for size, die in itertools.product(range(len(line)), (socket.socket.close, reset)):
            device = self.settle(self.device())
            device.sendall(line[:size])
            die(device)
        self.wait_for_no_devices()
        self.assertEqual(self.daemon.log, "")
        self.assert_recovered(before)

    def test_a_daemon_killed_while_it_saves_comes_back_with_the_last_save_whole(self):
        self.start(save_ms=1)
        alerts = self.start_alerts()
        batch = b"".join(b"s%d 2 C\n" % number for number in range(50))
        for life in range(1, 4):
            device, before = self.device(), self.total(self.statistics())

            def stream():
                with contextlib.suppress(ConnectionError):
                    device.sendall(batch + b"?\n")
                    read_line(device)

            with self.meanwhile(stream):
                self.wait_until(lambda: self.saved() and self.total(self.saved()) > before + 50)
                self.daemon.kill()
            saved = self.saved()
            self.assertEqual([row for row in saved["sensors"] if row["sum"] != 2 * row["count"]], [])
            self.start()
            self.assertEqual(self.statistics(), saved)
            self.wait_until(lambda: alerts.stdout.count("the daemon is back") == life)
        self.send(b"boiler 99 C\n")
        alerts.wait_for_output("ALERT 'boiler'")

    def test_a_stopping_daemon_saves(self):
        self.start(save_ms=NEVER)
        self.settle(self.device(), b"boiler 71.5 C\n")
        self.assertEqual((self.counts(), self.saved()), ({"boiler": 1}, None))
        self.assertEqual(self.daemon.stop(), 0)
        self.assertEqual(self.counts(self.saved()), {"boiler": 1})

    def test_a_failed_save_is_logged_and_tried_again(self):
        self.start(save_ms=10)
        self.statistics()
        self.file.mkdir()
        self.send(b"boiler 71.5 C\n")
        self.daemon.wait_for_output("cannot save")
        self.file.rmdir()
        self.assertEqual(self.counts(self.wait_for_save()), {"boiler": 1})

    def test_a_damaged_file_is_named_and_left_alone(self):
        row = {"name": "a", "count": 1, "sum": 1, "min": 1, "max": 1, "last": 1}

        def state(sensors):
            return json.dumps({"missed": 0, "refused": 0, "sensors": sensors})

        for text, cause in [('{"sensors": [', "line 1"), ("null", '"missed" must'), (state(1), "a list"),
                            (state([{**row, "sum": "1"}]), '"sum" must'),
                            (state([{**row, "name": "\x1b"}]), "a name is")]:
            self.write_file(self.file, text)
            daemon = self.launch_daemon(harness.ISOPORTD, "--config", self.example / "isoport.json")
            self.wait_until(lambda: re.search(f"remove data/statistics.json: .*{cause}", daemon.log), cause)
            daemon.stop()
            self.assertEqual(self.file.read_text(), text)

    def test_reloads_under_traffic_drop_no_device_and_no_reading(self):
        self.start(save_ms=NEVER)
        steady, sent = self.device(), {"steady": 0, "brief": 0}

        def stream():
            self.settle(steady, b"steady 1 C\n" * 20)
            sent["steady"] += 20

        def visit():
            with socket.create_connection(self.address, DEADLINE) as device:
                self.assertEqual(self.send(b"brief 1 C\n", device), [])
            sent["brief"] += 1

        with self.meanwhile(stream), self.meanwhile(visit):
            for name in ("listener", "aggregator") * 5:
                before = dict(sent)
                self.cli_output("reload", name)
                self.wait_until(lambda: all(sent[kind] > before[kind] for kind in sent), "more traffic")
        self.assertEqual(self.counts(), sent)


class Manual(GatewayTest):
    def test_the_commands_print_what_the_page_says(self):
        page = self.on_free_port((ROOT / "docs/gateway.md").read_text())
        steps = re.findall(r"```sh\n(.*?)```\n(?:```text\n(.*?)```)?", page, re.DOTALL)
        self.assertGreaterEqual(len(steps), 7)
        shell = self.start_program("bash")
        expected = []
        for commands, output in steps:
            shell.write(f"{check_commands(commands, self.folder)}echo next\n")
            expected += [*output.splitlines(), "next"]
            self.wait_until(lambda: len(shell.lines) >= len(expected), f"the output of:\n{commands}")
            # The alerts come from the background, so their place among a step's lines varies.
            self.assertCountEqual(shell.lines, expected, shell)
        self.assertEqual(shell.wait(), 0)
        self.assertEqual(re.findall(r"^isoportd?: (?:isolate \d+ )?(.*)", shell.stderr, re.MULTILINE),
                         ["(aggregator) was killed"])
