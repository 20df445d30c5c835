"""Descriptors and sealed memfds in the Python client."""

import copy
import errno
import fcntl
import gc
import logging
import os
import select
import socket
import unittest
from typing import Iterator
from unittest import mock

import isoport
from harness import DEADLINE
from isoport import Descriptor
from python_case import AsyncioTest, PythonTest


class Files:
    def write(self, to: Descriptor, text: str):
        os.write(to.fileno(), text.encode())

    def refuse(self, to: Descriptor):
        raise isoport.Failed("no", isoport.make_sealed(b"why"))

    def crash(self, to: Descriptor):
        raise ValueError

    def frames(self, count: int, size: int = 0) -> Iterator[list]:
        for number in range(count):
            yield [isoport.make_sealed(b"%d" % number), bytes(size)]

    def echo(self, files: list):
        return files


def text_of(descriptor):
    return bytes(isoport.map_sealed(descriptor))


class Rules:
    def files(self, **options):
        self.serving(self.client(descriptors=True), "files", Files())
        return self.client(**options)

    def pipe(self):
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        return reader, Descriptor.adopt(writer)

    def read_to_end(self, reader):
        """Returns only once every copy of the pipe's other end is closed."""
        data = b""
        while select.select([reader], [], [], DEADLINE)[0]:
            if not (more := os.read(reader, 100)):
                return data
            data += more
        self.fail("a copy of the descriptor is still open")

    def test_a_descriptor_that_nobody_keeps_is_closed_without_the_garbage_collector(self):
        gc.disable()
        self.addCleanup(gc.enable)
        logging.disable()  # The test runner would keep each log record, and with it the traceback.
        self.addCleanup(logging.disable, logging.NOTSET)
        client = self.files()
        for send in (client.call_method, client.post_method):
            reader, writer = self.pipe()
            with writer:
                send("files", "write", {"to": writer, "text": "a"})
                os.write(writer.fileno(), b"a")  # Sending has not closed it.
            self.assertEqual(self.read_to_end(reader), b"aa")
        for send, method in ((client.post_method, "crash"), (client.call_method, "crash"),
                             (client.call_method, "unknown")):
            reader, writer = self.pipe()
            with writer:
                self.in_thread(send, "files", method, {"to": writer}).exception(DEADLINE)
            self.assertEqual(self.read_to_end(reader), b"")

    def test_results_failures_and_parts_hold_descriptors_in_their_places(self):
        client = self.files(descriptors=True)
        files = [isoport.make_sealed(b"%d" % number) for number in range(64)]
        echoed = client.call_method("files", "echo", {"files": files})
        self.assertEqual(list(map(text_of, echoed)), list(map(text_of, files)))
        self.assertFalse(os.get_inheritable(echoed[0].fileno()))
        with self.assertRaises(isoport.Failed) as caught:
            client.call_method("files", "refuse", {"to": files[0]})
        self.assertEqual(text_of(caught.exception.data), b"why")
        for count, size in ((400, 0), (20, 300_000)):  # The first fill the window, and the others the socket.
            parts = client.stream("files", "frames", {"count": count, "size": size})
            self.assertEqual([text_of(frame) for frame, _ in parts], [b"%d" % n for n in range(count)])

    def test_a_descriptor_may_be_closed_as_soon_as_a_streamed_post_returns(self):
        server, client = self.client(descriptors=True), self.client()
        server.register("sink")
        for number in range(50):
            client.post("sink", number, confirm=False)
            with isoport.make_sealed(b"%d" % number) as frame:
                client.post("sink", frame, confirm=False)
        client.flush()
        for number in range(50):
            self.assertEqual(server.receive(DEADLINE).value, number)
            self.assertEqual(text_of(server.receive(DEADLINE).value), b"%d" % number)

    def test_what_cannot_be_sent_is_refused_and_the_connection_stays(self):
        client, frame, closed = self.files(), isoport.make_sealed(b""), isoport.make_sealed(b"")
        closed.close()
        with self.raises(isoport.TooLarge, "64", delivered=False):
            client.call_method("files", "echo", {"files": [frame] * 65})
        with self.raises(isoport.Invalid, "closed", delivered=False):
            client.call_method("files", "echo", {"files": [frame, closed]})
        with self.raises(isoport.Invalid, "descriptor", delivered=False):
            client.enqueue("jobs", frame)
        with self.raises(isoport.Invalid, "descriptor"):
            client.post(client.open_port(), frame)
        self.assertEqual(client.call_method("files", "echo", {"files": [1]}), [1])


class Blocking(Rules, PythonTest):
    def test_at_the_limit_on_open_files_only_the_one_message_fails(self):
        self.files()
        program = self.start_python("""
            import isoport, os, resource
            with isoport.connect(descriptors=True) as client:
                frame = isoport.make_sealed(b"")
                resource.setrlimit(resource.RLIMIT_NOFILE, (os.dup(0) + 4,) * 2)
                stream = client.stream("files", "frames", {"count": 20})
                for attempt in (lambda: client.call_method("files", "echo", {"files": [frame] * 10}),
                                lambda: list(stream)):
                    try:
                        attempt()
                    except isoport.Limit as error:
                        print("open files" in error.message, error.delivered)
                client.serve("count", len)
        """)
        self.wait_for_name("count")
        client, frame = self.client(), isoport.make_sealed(b"")
        with self.raises(isoport.Failed, "open files"):
            client.call("count", [frame] * 10)
        self.assertEqual((client.call("count", [frame] * 2), program.lines), (2, ["True False", "True True"]))

    def test_a_batch_that_the_kernel_refuses_fails_only_its_message(self):
        client, frame = self.files(descriptors=True), isoport.make_sealed(b"frame")
        refusal = OSError(errno.ETOOMANYREFS, "Too many references")  # The kernel never gives it to root.
        with mock.patch.object(socket.socket, "sendmsg", side_effect=refusal), self.raises(isoport.Limit):
            client.call_method("files", "echo", {"files": [frame]})
        self.assertEqual(text_of(client.call_method("files", "echo", {"files": [frame]})[0]), b"frame")

    def test_interruptions_mix_up_no_descriptors(self):
        self.files()
        self.assertEqual(self.python_lines("""
            import isoport, random, signal, sys
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            sys.unraisablehook = lambda _: None  # Python drops an interruption in a finalizer.
            def echo(frame, text, times):
                for _ in range(times):
                    [echoed] = client.call_method("files", "echo", {"files": [frame]})
                    assert bytes(isoport.map_sealed(echoed)) == text
            with isoport.connect(descriptors=True) as client:
                for number in range(150):
                    frame = isoport.make_sealed(text := b"%d" % number)
                    echo(frame, text, 1)
                    try:
                        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                        echo(frame, text, 20)
                        signal.setitimer(signal.ITIMER_REAL, 0)
                    except KeyboardInterrupt:
                        pass
                print("whole")
        """), ["whole"])


class Asyncio(Rules, AsyncioTest):
    pass


class Values(unittest.TestCase):
    def test_a_descriptor_has_one_owner(self):
        with open(os.devnull) as file:
            descriptor = Descriptor(file)
        number = descriptor.fileno()
        with self.assertRaises(TypeError):
            copy.copy(descriptor)
        with descriptor.open("rb") as file:
            self.assertEqual((file.fileno(), file.read(), descriptor.closed), (number, b"", True))
        with self.assertRaises(ValueError):
            descriptor.fileno()

    def test_a_sealed_memfd_cannot_change_and_its_view_outlives_it(self):
        for data in (b"", b"frame" * 10_000, memoryview(b"abcdef")[::2], memoryview(bytes(16)).cast("I")):
            with isoport.make_sealed(data) as frame:
                view = isoport.map_sealed(frame)
                with self.assertRaises(PermissionError):
                    os.write(frame.fileno(), b"x")
            self.assertEqual((bytes(view), view.readonly), (bytes(data), True))

    def test_a_file_that_could_change_is_not_mapped(self):
        for seals in (0, fcntl.F_SEAL_WRITE, fcntl.F_SEAL_SHRINK):
            with Descriptor.adopt(os.memfd_create("test", os.MFD_ALLOW_SEALING)) as memfd:
                fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, seals)
                with self.assertRaisesRegex(isoport.Invalid, "not sealed"):
                    isoport.map_sealed(memfd)
        with open(__file__) as file, self.assertRaisesRegex(isoport.Invalid, "not a memfd"):
            isoport.map_sealed(file)
