"""Queues from Lua: enqueueing, waiting, cancelling, and workers of both styles."""

import msgpack
import pytest

from faulty_disk import FaultyDisk
from lua_case import LuaTest
from wire import FOREVER


class LuaQueueTest(LuaTest):
    def create(self, name="work", **settings):
        self.observer.request("queue_create", name=name, **{"backoff_ms": 1, **settings})

    def enqueue(self, message, name="work"):
        return self.observer.request("enqueue", name=name, message=message)

    def job(self, id, wait_ms=FOREVER):
        job = self.observer.request("job", id=id, wait_ms=wait_ms)
        return job["state"], job["attempts"], job.get("result" if job["state"] == "done" else "error")

    def start_worker(self, source, **params):
        return self.spawn(self.observer, source, **params)


class Senders(LuaQueueTest):
    def test_a_job_has_an_id_an_attempt_and_a_result(self):
        self.create()
        self.check("""
            local worker = iso.port(function(n)
              local id, attempt = iso.job()
              iso.sleep(0)
              assert(iso.job() == id and attempt > 1, "not yet")
              return {n * 2, id, attempt}
            end, {keep_alive = false})
            iso.register("work", worker, "pool")
            local id = iso.enqueue("work", 21)
            local result = iso.wait_job(id)
            print(math.type(id), result[1], result[2] == id, result[3]) --> integer 42 true 2
            print(iso.wait_job(id, 0)[1], iso.job()) --> 42 nil
            print(iso.port(iso.job, {keep_alive = false}):call()) --> nil
        """)

    def test_a_key_gives_the_first_id_and_a_delay_holds_the_job_back(self):
        self.create()
        first, again, other = map(int, self.lua_lines("""
            local iso = require "isoport"
            for _, key in ipairs{"a", "a", "b"} do
              print(iso.enqueue("work", nil, {key = key, delay = 3600e3 + 0.5}))
            end
        """))
        self.assertEqual((again, other > first), (first, True))
        job = self.observer.request("job", id=first)
        self.assertEqual((job["state"], job["key"], job["due_ms"] > 3000e3), ("waiting", "a", True))

    def test_waiting_raises_for_a_job_that_failed_was_cancelled_or_takes_too_long(self):
        self.create(attempts=1)
        self.check("""
            local function wait(id, timeout)
              local _, e = pcall(iso.wait_job, id, timeout)
              return e.code, (e.message:gsub(id, "N", 1))
            end
            local id = iso.enqueue("work", 1)
            print(wait(id, 0)) --> timeout iso.wait_job: job N has not ended yet
            print((wait(id, 1))) --> timeout
            print(select("#", iso.cancel_job(id))) --> 0
            print(wait(id)) --> failed iso.wait_job: job N was cancelled
            iso.register("work", iso.port(function(m) error(m, 0) end, {keep_alive = false}), "pool")
            id = iso.enqueue("work", "no paper")
            print(wait(id)) --> failed iso.wait_job: job N failed: no paper
            print(select(2, pcall(iso.cancel_job, id)).code) --> invalid
            print(#select(2, wait(iso.enqueue("work", ("x"):rep(2000)))) > 2000) --> true
            print((wait(1 << 40)), select(2, pcall(iso.cancel_job, 1 << 40)).code) --> not_found not_found
        """)

    def test_mistakes_raise_with_the_name_of_the_function(self):
        self.create()
        self.check("""
            local function refusal(...)
              local _, e = pcall(...)
              print(e.code, e.message:match("^[%w._]+"))
            end
            iso.register("plain", inbox)
            refusal(iso.enqueue, "absent", 1) --> not_found iso.enqueue
            refusal(iso.enqueue, "plain", 1) --> invalid iso.enqueue
            refusal(iso.enqueue, "work@elsewhere", 1) --> invalid iso.enqueue
            refusal(iso.enqueue, "work", {inbox}) --> invalid iso.enqueue
            refusal(iso.enqueue, "work", iso.capability()) --> invalid iso.enqueue
            refusal(iso.enqueue, "work", print) --> invalid iso.enqueue
            refusal(iso.call, "work", 1) --> invalid iso.call
            for _, key in ipairs{"", ("k"):rep(256), "\\xff", 7} do
              refusal(iso.enqueue, "work", 1, {key = key})
            end
            --> invalid iso.enqueue
            --> invalid iso.enqueue
            --> invalid iso.enqueue
            --> invalid iso.enqueue
            try(iso.enqueue, "work", 1, {delay = -1})
            --> invalid: iso.enqueue: option 'delay' must be from 0 ms to 100 years, not -1
            try(iso.enqueue, "work", 1, {after = 1})
            --> invalid: iso.enqueue: unknown option 'after'; the options are key, delay
            try(iso.wait_job, 0)
            --> invalid: iso.wait_job: argument 1 (id) must be a job's id, which is above 0
            refusal(iso.cancel_job, "1") --> invalid iso.cancel_job
            refusal(table.sort, {1, 2}, function() iso.enqueue("work", 1) end) --> invalid iso.enqueue
        """)

    def test_the_deepest_and_the_largest_result_come_through(self):
        self.start_daemon(message_size=100000)
        self.create(attempts=1)
        length = 100000 - len(msgpack.packb("x" * 70000)) + 70000
        self.check(f"""
            iso.register("work", iso.port(function(m) return m end, {{keep_alive = false}}), "pool")
            local deep, depth = "core", 0
            for _ = 1, 30 do deep = {{deep}} end
            deep = iso.wait_job(iso.enqueue("work", deep))
            while deep ~= "core" do deep, depth = deep[1], depth + 1 end
            print(depth) --> 30
            local large = ("x"):rep({length})
            print(iso.wait_job(iso.enqueue("work", large)) == large) --> true
            print(select(2, pcall(iso.enqueue, "work", large .. "x")).code) --> too_large
            local bytes = iso.bytes(("y"):rep(50000))
            print(iso.wait_job(iso.enqueue("work", bytes)) == bytes) --> true
        """)

    def test_enqueue_waits_for_the_sync_and_send_does_not(self):
        disk = FaultyDisk(self)
        self.create()
        boss = self.connect()
        boss.open("boss")
        with disk.stalled():
            self.start_worker("""
                iso.register("other", iso.port(function() return "served" end))
                iso.timer(0, function()
                  iso.send("boss", {"sent", (iso.send("work", 1))})
                  iso.send("boss", {"enqueued", math.type(iso.enqueue("work", 2))})
                end)
            """)
            self.assertEqual(boss.receive().message, ["sent", True])
            disk.wait_for_sync()
            self.assertEqual((boss.call("other", None), list(boss.deliveries)), ("served", []))
        self.assertEqual(boss.receive().message, ["enqueued", "integer"])

    def test_a_failed_commit_bounces_a_send_and_raises_in_enqueue(self):
        disk = FaultyDisk(self)
        self.create()
        with disk.failing_syncs():
            self.check("""
                print(iso.send("work", "lost", {bounce = inbox})) --> true
                local bounce = inbox:receive()
                print(bounce.reason, bounce.message) --> failed lost
                local _, e = pcall(iso.enqueue, "work", 1)
                print(e.code, e.message:match("^[%w._]+")) --> failed iso.enqueue
            """)
        self.assertEqual(self.status()["dead_letters"], 1)


class Handlers(LuaQueueTest):
    def test_a_job_lasts_until_the_future_of_its_handler_completes(self):
        self.create()
        self.start_worker("""
            iso.register("work", iso.port(function(n)
              return iso.delayed(1, function() return n + 1 end)
            end), "pool")
        """)
        self.assertEqual(self.job(self.enqueue(1)), ("done", 1, 2))

    def test_an_error_names_the_script_without_its_folder(self):
        self.create(attempts=1)
        self.start_worker('iso.register("work", iso.port(function() error("no") end), "pool")')
        self.assertEqual(self.job(self.enqueue(1)), ("failed", 1, "script.lua:1: no"))

    def test_a_result_that_cannot_be_sent_fails_the_attempt_unless_the_job_was_posted(self):
        self.create(attempts=1)
        self.start_worker("""
            local iso, store = require "isoport", require "isoport.store"
            iso.register("work", iso.port(function(n)
              store.set("total", (store.get("total") or 0) + n)
              return n == 0 and store.get("total") or print
            end), "pool")
        """, grants={"store": "totals"})
        self.observer.post("work", 1)
        self.assertEqual(self.job(self.enqueue(10)),
                         ("failed", 1, "invalid: the reply is a function, which cannot be sent"))
        self.assertEqual(self.job(self.enqueue(0)), ("done", 1, 1))
        [row] = self.observer.rows("queues")
        self.assertEqual((row["completed"], row["failed"]), (2, 1))

    def test_a_handler_that_exits_has_completed_its_job(self):
        self.create(attempts=1)
        self.start_worker('iso.register("work", iso.port(function() iso.exit() end), "pool")')
        self.assertEqual(self.job(self.enqueue(1)), ("done", 1, None))

    def test_a_stop_that_abandons_a_handler_at_a_socket_fails_the_attempt(self):
        self.create(attempts=1)
        boss = self.connect()
        boss.open("boss")
        worker = self.start_worker("""
            local listener = require("isoport.net").listen("127.0.0.1:0")
            iso.register("work", iso.port(function()
              iso.send("boss", "started")
              listener:accept()
            end), "pool")
        """, grants={"listen": ["127.0.0.1:*"]})
        id = self.enqueue(1)
        boss.receive()
        boss.request("stop", isolate=worker["control_port"], capability=worker["terminate_capability"])
        self.assertEqual(self.job(id), ("failed", 1, "its worker was stopped while it waited for a socket"))


@pytest.mark.asan
class Receivers(LuaQueueTest):
    def setUp(self):
        super().setUp()
        self.create(attempts=1)
        self.boss = self.connect()
        self.boss.open("boss")

    def start_receiver(self, body, concurrency=1, **params):
        return self.start_worker(f"""
            local port = iso.port()
            iso.register("work", port, "pool", {{concurrency = {concurrency}}})
            {body}
        """, **params)

    def test_a_loop_that_ignores_the_reply_function_completes_each_job(self):
        ids = [self.enqueue(n) for n in range(20)]
        self.start_receiver("""
            collectgarbage("stop")
            local function handle(message) iso.send("boss", {message, iso.job()}) end
            while true do
              handle(port:receive())
              local message = port:receive()
              handle(message)
              local _, last = pcall(port.receive, port)
              handle(last)
            end
        """)
        self.assertEqual([self.boss.receive().message for _ in ids], [[n, id, 1] for n, id in enumerate(ids)])
        self.assertEqual([self.job(id) for id in ids], [("done", 1, None)] * 20)

    def test_such_a_job_runs_until_its_event_asks_that_port_again(self):
        self.start_receiver("""
            local other = iso.port()
            while true do
              port:receive()
              collectgarbage()
              iso.sleep(0)
              iso.send("boss", other)
              other:receive()
              iso.call("boss", "nearly done")
            end
        """)
        id = self.enqueue(1)
        self.boss.post(self.boss.receive().message, None)
        call = self.boss.receive()
        self.enqueue(2)  # Its commit comes after that of any early completion.
        self.assertEqual(self.job(id, 0), ("running", 1, None))
        self.boss.reply(call, None)
        self.assertEqual(self.job(id), ("done", 1, None))

    def test_such_a_job_completes_when_its_event_ends_or_exits(self):
        for body in ("port:receive()", "port:receive(); port:close()", "port:receive(); iso.exit()",
                     'port:close(); iso.run(function() local own = iso.port(); '
                     'iso.register("work", own, "pool"); own:receive() end)'):
            worker = self.start_receiver(body)
            self.assertEqual(self.job(self.enqueue(1)), ("done", 1, None), body)
            self.kill(self.boss, worker)

    def test_such_a_job_completes_together_with_its_writes_to_a_store(self):
        self.start_receiver("""
            local store = require "isoport.store"
            iso.register("total", iso.port(function() return store.get("total") end))
            iso.timer(0, function()
              while true do
                local amount = port:receive()
                iso.call("boss", amount)
                store.set("total", (store.get("total") or 0) + amount)
              end
            end)
        """, grants={"store": "sums"})
        cancelled, done = self.enqueue(100), self.enqueue(1)
        call = self.boss.receive()
        self.boss.request("job_cancel", id=cancelled)
        self.boss.reply(call, None)
        self.boss.reply(self.boss.receive(), None)
        self.assertEqual((self.job(done), self.boss.call("total", None)), (("done", 1, None), 1))

    def test_an_error_that_ends_the_event_fails_the_attempt(self):
        for is_fatal in (True, False):
            self.start_receiver('iso.timer(0, function() error(port:receive() .. "!", 0) end)',
                                errors_are_fatal=is_fatal)
            self.assertEqual(self.job(self.enqueue("no")), ("failed", 1, "no!"))
            self.wait_until(lambda: len(self.rows("isolates")) == (not is_fatal), "the worker to settle")

    def test_a_worker_that_is_killed_fails_the_attempt(self):
        worker = self.start_receiver('iso.timer(0, function() iso.call("boss", (port:receive())) end)')
        id = self.enqueue(1)
        self.boss.receive()
        self.kill(self.boss, worker)
        self.assertEqual(self.job(id)[:2], ("failed", 1))

    def test_a_kept_reply_function_answers_later_or_fails_the_job_when_dropped(self):
        self.start_receiver("""
            local kept = {}
            iso.register("answer", iso.port(function()
              kept[1]("late")
              kept[2](nil, "bad")
              kept = {}
              collectgarbage()
            end))
            while true do
              local n, reply = port:receive()
              if n == 4 then reply("at once") else kept[n] = reply end
            end
        """, concurrency=4)
        *ids, last = (self.enqueue(n) for n in (1, 2, 3, 4))
        self.assertEqual(self.job(last), ("done", 1, "at once"))
        self.assertEqual([self.job(id, 0) for id in ids], [("running", 1, None)] * 3)
        self.boss.call("answer", None)
        self.assertEqual([self.job(id) for id in ids], [
            ("done", 1, "late"), ("failed", 1, "bad"),
            ("failed", 1, "the callee received the call and dropped its reply function")])
