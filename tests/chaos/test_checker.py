"""Each of the checker's rules, on a small history: it passes as it stands, and fails after one change."""

import unittest

import checker
import soak
from history import parse_record

# Client 1 sends to isolate 2, which keeps port 20 and its place in the topic, and closes port 21.
SOUND = """
    1 start socket 0; 2 start lua 0
    2 open 20 slot.0; 2 named 20; 2 open 21 slot.1; 2 named 21; 2 open 22 topic; 2 named 22; 1 watch 21
    1 post 1 20 0; 1 accepted 1; 1 post 2 slot.0 0; 1 accepted 2; 2 got 20 1 1 0; 2 got 20 1 2 0
    1 post 3 topic 0; 1 accepted 3; 1 post 4 topic 0; 1 accepted 4; 2 got 22 1 4 1
    1 post 5 21 0; 1 accepted 5; 1 post 6 21 0; 1 accepted 6; 2 closing 21; 2 closed 21
    1 bounced 5; 1 bounced 6; 1 notice 21 0; 1 post 7 21 0; 1 refused 7 closed
    1 call 9 20 -1; 2 got 20 1 9 0; 1 ended 9 reply 1 1 9
    1 call 10 20 1; 1 ended 10 timeout 0 0 0
    9 queue 2 100 200; 1 done; 2 done; 9 dead_letters 2
"""


def kinds(*changes: tuple[str, str]) -> list[str]:
    text = SOUND
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    lines = [line for line in text.replace(";", "\n").split("\n") if line.strip()]
    records = [parse_record(f"{1000 * place} {line}") for place, line in enumerate(lines)]
    return [breach.kind for breach in checker.check(records)]


class Checker(unittest.TestCase):
    def test_a_sound_history_passes(self) -> None:
        self.assertEqual(kinds(), [])

    def test_each_breach_is_found(self) -> None:
        for kind, old, new in [
            ("reordering", "2 got 20 1 1 0; 2 got 20 1 2 0", "2 got 20 1 2 0; 2 got 20 1 1 0"),
            ("duplicate", "2 got 20 1 2 0", "2 got 20 1 2 0; 2 got 20 1 2 0"),
            ("duplicate", "2 closing 21", "2 got 21 1 5 0; 2 closing 21"),
            ("invented", "2 done", "2 got 20 1 99 0; 2 done"),
            ("misdelivered", "2 got 20 1 2 0", "2 got 21 1 2 0"),
            ("loss", "2 got 20 1 1 0", ""),
            ("loss", "2 got 20 1 2 0", ""),
            ("loss", "1 bounced 5", ""),
            ("loss", "2 got 22 1 4 1", "2 got 22 1 4 0"),
            ("false refusal", "1 accepted 1;", "1 refused 1 full;"),
            ("false closing", "1 post 7 21", "1 post 7 20"),
            ("uncounted", "dead_letters 2", "dead_letters 1"),
            ("ended twice", "1 done", "1 ended 10 timeout 0 0 0; 1 done"),
            ("never ended", "1 ended 9 reply 1 1 9", ""),
            ("false end", "reply 1 1 9", "reply 1 1 10"),
            ("false end", "1 call 10 20 1", "1 call 10 20 2"),
            ("false end", "2 done", "2 got 20 1 10 0; 2 done"),
            ("unbounded", "queue 2 100", "queue 2 201"),
            ("stale name", "notice 21 0", "notice 21 21"),
            ("notices", "1 notice 21 0", ""),
            ("notices", "1 notice 21 0", "1 notice 21 0; 1 notice 21 0"),
            ("port ids", "2 done", f"2 open {1 << 53} slot.2; 2 done"),
            ("starved", "2 done", "2 done; 9 silent 3"),
            ("cut off", "1 done", "1 disconnected"),
            ("not told", "1 done", "9 daemon_killed 1"),
        ]:
            with self.subTest(old=old, new=new):
                self.assertEqual(kinds((old, new)), [kind])

    def test_a_kill_excuses_the_one_post_that_it_may_have_cut_off(self) -> None:
        self.assertEqual(kinds(("1 bounced 5", "9 kill 2")), [])
        self.assertEqual(kinds(("1 bounced 5", "9 kill 2"), ("1 bounced 6", "")), ["loss"])


class Flatness(unittest.TestCase):
    def test_growth_is_found_and_noise_is_not(self) -> None:
        def growth(descriptors: float = 0, accounted: int = 0, resident: int = 0) -> list[str]:
            return soak.find_growth([soak.Usage(9 + int(descriptors * round), 5000 + accounted * round,
                                                (8 << 20) + (round % 3 << 20) + resident * round)
                                     for round in range(90)])

        self.assertEqual(growth(), [])
        self.assertEqual(growth(descriptors=0.02), ["descriptors"])
        self.assertEqual(growth(accounted=8), ["accounted"])
        self.assertEqual(growth(resident=50_000), ["resident"])
