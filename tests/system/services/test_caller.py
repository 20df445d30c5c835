"""The method `caller`, which gives a callee the credentials of whoever called it."""

import os

from access_case import ALICE, BOB, AccessTest, User, needs_root, rule

CALLS_DESK = 'require("isoport").call("desk", 1)'


@needs_root
class Caller(AccessTest):
    def next_caller(self, callee):
        return callee.request("caller", call=callee.receive().call)

    def test_any_client_has_its_groups_even_after_it_has_gone(self):
        self.start_with(rule(ALICE, send=["desk"]))
        desk, _ = self.holder("desk")
        for user in (User(ALICE.uid, 7, (8, 9)), User(0, 10, tuple(range(100, 400))), User(0, 0)):
            caller = self.connect_as(user)
            caller.start_call("desk", 1)
            call = desk.receive()
            self.disconnect(caller)
            self.assertEqual(desk.request("caller", call=call.call),
                             {"uid": user.uid, "gid": user.gid, "groups": list(user.groups)})
            desk.reply(call, None)
            with self.refused("not_found", "no unanswered call"):
                desk.request("caller", call=call.call)

    def test_an_isolate_has_the_credentials_of_whoever_started_it(self):
        self.start_with(rule(BOB, admin=True))
        desk, _ = self.holder("desk")
        self.spawn(self.connect_as(User(BOB.uid, 7, (8,))), CALLS_DESK)
        self.assertEqual(self.next_caller(desk), {"uid": BOB.uid, "gid": 7, "groups": [8]})

    def test_a_configured_isolate_has_the_daemons_credentials(self):
        self.start_with()
        desk, _ = self.holder("desk")
        self.write_file("calls.lua", CALLS_DESK)
        self.write_file("isoport.json", '{"isolates": {"calls": {"script": "calls.lua"}}}')
        self.observer.request("reload")
        self.assertEqual(self.next_caller(desk), {"uid": 0, "gid": os.getegid(), "groups": os.getgroups()})

    def test_a_job_has_no_caller(self):
        self.start_with()
        worker = self.connect()
        worker.request("queue_create", name="work")
        worker.request("register", name="work", port=worker.open(), kind="pool")
        self.observer.post("work", 1)
        with self.refused("invalid", "queue"):
            self.next_caller(worker)
