"""The blocking client under green threads, and wherever else `select.poll` is absent."""

import importlib.util
import resource
import textwrap

from python_case import PythonTest

# With these taken, each descriptor that the client opens is past what select() can watch.
CROWD = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
crowd = [os.open("/dev/null", os.O_RDONLY) for _ in range(1100)]
import threading, time, isoport

def start(work, *arguments):
    thread = threading.Thread(target=work, args=arguments)
    thread.start()
    return thread
"""


class Rules:
    def program(self, source):
        if self.library and not importlib.util.find_spec(self.library):
            self.skipTest(f"{self.library} is not installed")
        if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
            self.skipTest("the limit on open files is too low")
        quiet = "import warnings; warnings.simplefilter('ignore', DeprecationWarning)\n"
        return quiet + self.patch + CROWD + textwrap.dedent(source)

    def test_threads_share_a_client_and_a_waiting_one_lets_the_others_run(self):
        lines = self.python_lines(self.program("""
            with isoport.connect() as server, isoport.connect(reconnect=True) as client:
                serving = start(server.serve, "echo", lambda value: value)
                client.lookup("echo", wait=30)
                results = {}
                def call(number):
                    results[number] = client.call("echo", bytes([number]) * 1_000_000, timeout=30)
                for thread in [start(call, number) for number in range(8)]:
                    thread.join()
                print(results == {number: bytes([number]) * 1_000_000 for number in range(8)})
                try:
                    client.receive(0.01)
                except isoport.Timeout:
                    print("timeout")
                server.close()
                serving.join()
            """))
        self.assertEqual(lines, ["True", "timeout"])

    def test_a_close_ends_another_threads_wait_though_its_descriptors_are_reused_at_once(self):
        lines = self.python_lines(self.program("""
            client = isoport.connect()
            for _ in range(20):
                reader = start(list, client)
                time.sleep(0.001)
                client.close(timeout=0)
                client = isoport.connect()
                reader.join()
            client.close()
            print("ended")
            """))
        self.assertEqual(lines, ["ended"])

    def test_each_thread_finishes_its_own_post_and_the_exit_returns_the_rest(self):
        program = self.start_python(self.program("""
            warnings.simplefilter("ignore", ResourceWarning)
            client, received, may_end = isoport.connect(), threading.Event(), threading.Event()
            client.register("jobs")
            def work():
                print(client.receive().value)
                received.set()
                may_end.wait()
            other = start(work)
            received.wait()
            print(client.receive().value, client.request("status")["finished"])
            may_end.set()
            other.join()
            input()
            """))
        self.wait_for_name("jobs")
        self.post_all("jobs", range(4))
        program.write("\n")
        self.assertEqual((program.wait(), program.lines, program.stderr), (0, ["0", "1 0"], ""))
        self.assertEqual((self.bounces(2), self.counts()), (self.unseen([2, 3]), (4, 2, 2)))

    def test_an_idle_client_notices_a_restart_before_it_sends(self):
        program = self.start_python(self.program("""
            with isoport.connect(reconnect=True) as client:
                print("connected")
                input()
                print(client.request("status")["pid"])
            """))
        program.wait_for_output("connected")
        self.daemon.kill()
        daemon = self.start_daemon()
        program.write("\n")
        self.assertEqual((program.wait(), program.lines[1:], program.stderr), (0, [str(daemon.pid)], ""))

    def test_waiting_for_the_daemon_lets_other_threads_run(self):
        lines = self.python_lines(self.program("""
            def appear():
                time.sleep(0.02)
                os.symlink(os.environ["ISOPORT_SOCKET"], "late.sock")
            start(appear)
            with isoport.connect("late.sock", wait=30) as client:
                print(client.connected)
            """))
        self.assertEqual(lines, ["True"])


class WithoutPoll(Rules, PythonTest):
    library, patch = None, "import select; del select.poll"


class Eventlet(Rules, PythonTest):
    library, patch = "eventlet", "import eventlet; eventlet.monkey_patch()"


class Gevent(Rules, PythonTest):
    library, patch = "gevent", "from gevent import monkey; monkey.patch_all()"
