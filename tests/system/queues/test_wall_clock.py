"""Queues while the wall clock is set."""

from faulty_disk import preload
from queue_case import QueueCase, list_jobs

HOUR = 3600


class SettingTheClock(QueueCase):
    def setUp(self):
        super().setUp()
        preload(self, "shifted_clock")
        self.environment["CLOCK_SHIFT"] = str(self.folder / "shift")

    def shift_clock(self, seconds):
        self.write_file("draft", str(seconds)).rename(self.folder / "shift")

    def test_a_job_that_is_then_due_starts(self):
        self.create()
        worker = self.worker()
        self.enqueue("later", delay_ms=HOUR * 1000)
        self.assert_gets_nothing(worker)
        self.shift_clock(HOUR)
        self.assertEqual(worker.receive().message, "later")

    def test_results_still_expire_after_it_has_gone_back(self):
        self.create(keep_ms=1)
        for shift in 0, -HOUR:
            self.shift_clock(shift)
            self.client.request("job_cancel", id=self.enqueue(None))
            self.wait_until(lambda: not list_jobs(self.client), "the job to expire")
