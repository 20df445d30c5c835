"""The rules of the checker for queues and stores, on a small journal: it passes as it stands, and fails after
one change."""

import json
import unittest

from durable import checker
from durable.queues import LONG_DELAY_MS

FIELDS = {"boot": "", "ending": "", "at_rest": "", "send": "tag queue how plan delay_ms",
          "confirmed": "tag id", "refused": "tag code", "cancel": "id", "cancelled": "id",
          "start": "tag queue id attempt", "end": "tag queue id attempt", "saw": "id state attempts result",
          "total": "total", "ledger": "total paid", "counts": "queue row jobs"}

# Each record takes a second. The daemon dies while the ordered queue has unsynced completions.
SOUND = f"""
    boot
    send a.1 steady enqueue ["fail","reply"] 0; confirmed a.1 1
    start a.1 steady 1 1; end a.1 steady 1 1; start a.1 steady 1 2; end a.1 steady 1 2; saw 1 done 2 ["a.1",2]
    send a.2 ordered post ["reply"] 0; send a.3 ordered post ["reply"] 0
    confirmed a.2 null; confirmed a.3 null
    start a.2 ordered 2 1; end a.2 ordered 2 1; start a.3 ordered 3 1
    send a.4 payments enqueue ["finish"] 0; confirmed a.4 4; saw 4 done 1 null; total 10
    send a.5 payments enqueue ["hang","reply"] 0; confirmed a.5 5; cancel 5; cancelled 5
    send a.6 plain enqueue ["reply"] {LONG_DELAY_MS}; send a.7 payments post ["reply"] 0; confirmed a.7 null
    send a.8 timed enqueue ["hang","reply"] 0; confirmed a.8 8; start a.8 timed 8 2; end a.8 timed 8 2
    saw 8 done 2 ["a.8",2]; start a.8 timed 8 1
    send b.1/plain plain post ["reply"] 0 @news; send b.1/timed timed post ["reply"] 0 @news
    confirmed b.1/plain null; confirmed b.1/timed null; start b.1 timed 11 1 @news; end b.1 timed 11 1
    ending; send a.9 plain post ["reply"] 0; refused a.9 closed
    boot; ledger 10 {{"a.4":1}}
    send a.6 plain enqueue ["reply"] {LONG_DELAY_MS}; confirmed a.6 6
    start a.2 ordered 2 1 again; end a.2 ordered 2 1 again; start a.3 ordered 3 1 again; end a.3 ordered 3 1
    start b.1 plain 10 1 @news; end b.1 plain 10 1
    at_rest; saw 1 done 2 ["a.1",2] again; saw 5 cancelled 1 null; saw 6 waiting 0 null
    ledger 20 {{"a.4":1,"a.7":1}}
    counts plain {{"waiting":1,"running":0,"failed":0,"bytes":41}} LISTING
""".replace("LISTING", f'[{{"id":6,"state":"waiting","due_ms":{LONG_DELAY_MS},"bytes":9,"name":null}}]')


def parse(line, time):
    """A word @NAME gives the name of a publish. Other words after the last field only make a line unique."""
    verb, *words = line.split()
    record = {"verb": verb, "time": time, "clock_error": 0}
    for name, word in zip(FIELDS[verb].split(), words):
        record[name] = word if word[0].isalpha() and word != "null" else json.loads(word)
    if "queue" in record:
        record["name"] = next((word[1:] for word in words if word[0] == "@"), record["queue"])
    if verb == "send":
        record["job"] = {"plan": record["plan"], "delay_ms": record["delay_ms"], "amount": 10}
    return record


class DurableChecker(unittest.TestCase):
    def expect(self, kind, old, new):
        self.assertEqual(SOUND.count(old), 1, old)
        self.assertIn(kind, self.kinds(SOUND.replace(old, new)))

    def kinds(self, text):
        lines = [line for line in text.replace(";", "\n").split("\n") if line.strip()]
        records = [parse(line, time) for time, line in enumerate(lines)]
        return {breach.kind for breach in checker.breaches(records)}

    def test_repeats_after_a_crash_and_a_late_record_of_a_timed_out_attempt_are_sound(self):
        self.assertEqual(self.kinds(SOUND), set())

    def test_losses(self):
        self.expect("lost", "saw 6 waiting", "saw 6 missing")
        self.expect("lost", "end a.3 ordered 3 1", "")
        self.expect("lost", 'ledger 10 {"a.4":1}', "ledger 0 {}")
        self.expect("lost", 'ledger 20 {"a.4":1,"a.7":1}', 'ledger 10 {"a.4":1}')
        self.expect("stuck", "saw 5 cancelled", "saw 5 running")
        self.expect("refused", "refused a.9 closed", "refused a.9 full")

    def test_each_queue_that_captures_a_publish_keeps_it_with_its_name(self):
        self.expect("lost", "start b.1 plain 10 1 @news; end b.1 plain 10 1", "")
        self.expect("wrong name", "start b.1 plain 10 1 @news", "start b.1 plain 10 1")
        self.expect("duplicate", "end b.1 plain 10 1", "end b.1 plain 10 1; start b.1 plain 12 1 @news")
        self.expect("invented", "start b.1 timed 11 1", "start b.1 steady 11 1")

    def test_an_end_is_final(self):
        self.expect("rerun", "start a.8 timed 8 1", "start a.8 timed 8 3")
        self.expect("rerun", "at_rest", "start a.8 timed 8 1; at_rest")
        self.expect("revived", 'saw 1 done 2 ["a.1",2] again', "saw 1 waiting 1 null")
        self.expect("revived", "saw 5 cancelled 1 null", 'saw 5 done 2 ["a.5",2]')

    def test_outcomes(self):
        self.expect("wrong outcome", 'saw 8 done 2 ["a.8",2]', 'saw 8 done 2 ["a.8",1]')
        self.expect("wrong outcome", 'saw 8 done 2 ["a.8",2]', "saw 8 failed 2 null")
        self.expect("wrong outcome", "end a.8 timed 8 2", "")
        self.expect("wrong outcome", "cancel 5; cancelled 5", "")

    def test_ids(self):
        self.expect("id reused", "confirmed a.6 6", "confirmed a.6 3")
        self.expect("duplicate", "confirmed a.6 6", "confirmed a.6 6; confirmed a.6 60")
        self.expect("invented", "start a.8 timed 8 1", "start a.8 plain 8 1")

    def test_attempts_and_delays(self):
        self.expect("wrong attempts", "start a.1 steady 1 1; end a.1 steady 1 1", "")
        self.expect("wrong attempts", "end a.1 steady 1 2", "end a.1 steady 1 2; start a.1 steady 1 3")
        self.expect("wrong attempts", "start a.8 timed 8 1", "start a.8 timed 8 2")
        self.expect("wrong attempts", "start a.8 timed 8 1", "start a.8 timed 8 4")
        self.expect("wrong attempts", "start a.3 ordered 3 1\n", "start a.3 ordered 3 2\n")
        self.expect("early", "confirmed a.6 6", "confirmed a.6 6; start a.6 plain 6 1")

    def test_order(self):
        self.expect("disorder", "end a.2 ordered 2 1; ", "")
        self.expect("disorder", "end a.2 ordered 2 1 again", "")
        self.expect("disorder", 'send a.2 ordered post ["reply"] 0; send a.3 ordered post ["reply"] 0',
                    'send a.3 ordered post ["reply"] 0; send a.2 ordered post ["reply"] 0')

    def test_the_store(self):
        self.expect("wrong total", "ledger 20", "ledger 30")
        self.expect("wrong total", "total 10", "total 20")
        self.expect("wrong payment", '"a.7":1', '"a.7":2')
        self.expect("wrong payment", 'ledger 20 {"a.4":1,', 'ledger 30 {"a.5":1,"a.4":1,')

    def test_counts(self):
        self.expect("wrong counts", '"waiting":1', '"waiting":2')
        self.expect("wrong counts", '"bytes":41', '"bytes":9')
        self.expect("wrong counts", '"name":null', '"name":"news"')
        self.expect("wrong counts", '"id":6', '"id":7')
