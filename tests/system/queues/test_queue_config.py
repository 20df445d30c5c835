"""The configuration's key `queues`: reading it, checking it and reloading it."""

from config_case import ConfigTest


def queue(**settings):
    return {"queues": {"work": settings}}


class Mistakes(ConfigTest):
    def test_each_gets_its_file_its_line_and_its_key(self):
        for config, *words in (
                ('{"queues": {"work":\n {"atempts": 1}}}', "line 2, column 3: queues.work.atempts:",
                 'did you mean "attempts"?'),
                ({"queues": ["work"]}, "queues: expected an object"),
                ({"queues": {"work": 5}}, "queues.work: expected an object"),
                ({"queues": {"a b": {}}}, "queues.a b:"),
                ({"queues": {"work@far": {}}}, "queues.work@far:"),
                (queue(attempts=0), "queues.work.attempts:", "at least 1"),
                (queue(attempts=1.5), "queues.work.attempts:", "whole number"),
                (queue(attempts=-1), 'or "forever", found -1'),
                (queue(attempts="always"), 'or "forever", found "always"'),
                (queue(attempts=10**7), "at most 1000000"),
                (queue(backoff="1 s"), "queues.work.backoff:", "not a duration"),
                (queue(timeout=False), 'queues.work.timeout: expected a duration such as "30s", or "off"'),
                (queue(ordered="yes"), "queues.work.ordered: expected true or false"),
                (queue(max_size=0), "queues.work.max_size:", "at least 1"),
                (queue(max_size="1GB"), "queues.work.max_size:", "1GiB"),
                (queue(keep="forever"), "queues.work.keep:", "not a duration")):
            with self.subTest(config=config):
                self.assert_refused(config, f"{self.folder}/etc/isoport.json, line ", *words)

    def test_a_queue_in_two_files_gets_both_places(self):
        self.write_config('{"queues":\n{"work": {}}}', "conf.d/a.json")
        self.assert_refused(queue(), "a.json, line 2, column 2", 'the queue "work" is repeated',
                            "isoport.json, line 1, column 13")

    def test_the_check_counts_the_queues_and_creates_nothing(self):
        path = self.write_config(queue())
        self.write_config({"queues": {"more": {}}}, "conf.d/a.json")
        self.assertEqual(self.check().stdout, f"ok: {path}: 2 files, 0 isolates, 0 access rules, 2 queues\n")
        self.assertFalse((self.folder / "state-home").exists())
