"""Each of the checker's rules, on a small history: it passes as it stands, and fails after one change."""

import unittest

import checker
import soak
from history import parse_record

# Client 1 sends to isolate 2, which keeps port 20 and its place in the topic, closes port 21, and fails once.
SOUND = """
    1 start socket 0; 2 start native 0
    2 open 20 slot.0 0; 2 named 20; 2 open 21 slot.1 0; 2 named 21; 2 open 22 topic 0; 2 named 22; 1 watch 21
    1 post 1 20 0; 1 accepted 1; 1 post 2 slot.0 0; 1 accepted 2; 2 got 20 1 1 0 finish; 2 got 20 1 2 0 finish
    1 post 3 topic 0; 1 accepted 3; 1 post 4 topic 0; 1 accepted 4; 2 got 22 1 4 1 finish
    1 post 5 21 0; 1 accepted 5; 1 post 6 21 0; 1 accepted 6; 2 closing 21; 2 closed 21
    1 bounced 5 21 closed 0; 1 bounced 6 21 closed 0; 1 notice 21 0; 1 post 7 21 0; 1 refused 7 closed
    1 call 9 20 -1; 2 got 20 1 9 0 finish; 1 ended 9 reply 1 1 9
    1 call 10 20 1; 1 ended 10 timeout 0 0 0
    1 post 11 20 0; 1 accepted 11; 2 got 20 1 11 0 fail; 1 bounced 11 20 failed 1
    9 queue 2 100 200; 1 done; 2 done
    9 dead 21 21 2 closed 1 5; 9 dead 20 20 1 failed 1 11; 9 counts 8 5 3; 9 logged 3
"""

# Client 1 posts to a pool of the clients 2 and 3. Client 2 leaves with post 4 kept, and returns post 5.
POOL = """
    1 start socket 0; 2 start shm 0; 3 start socket 0
    2 open 20 pool 2; 2 named 20; 3 open 30 pool 1; 3 named 30
    1 post 1 pool 0; 1 accepted 1; 3 got 30 1 1 0 keep
    1 post 2 pool 0; 1 accepted 2; 2 got 20 1 2 0 keep; 2 released 20 1 2
    1 post 3 pool 0; 1 accepted 3; 2 got 20 1 3 0 keep; 2 released 20 1 3
    1 post 4 pool 0; 1 accepted 4; 2 got 20 1 4 0 keep
    1 post 5 pool 0; 1 accepted 5; 1 post 6 pool 0; 1 accepted 6; 3 released 30 1 1; 3 got 30 1 6 0 finish
    2 left; 9 gone 2; 1 bounced 4 20 closed 1; 3 got 30 1 5 0 finish
    1 post 7 pool 0; 1 accepted 7; 3 got 30 1 7 0 finish; 1 done; 3 done
    9 dead 20 pool 1 closed 1 4; 9 counts 7 6 1; 9 logged 1
"""

# Client 1 publishes. Isolate 2 subscribes to two patterns that overlap, and misses publish 7.
FEED = """
    1 start socket 0; 2 start native 0
    1 publish 1 a.x 1; 1 accepted 1; 1 publish 2 a.x 1; 1 accepted 2; 1 publish 3 a.x 0; 1 accepted 3
    2 open 20 feed 0; 2 subscribe 20 a.*; 2 subscribed 20 a.*; 2 subscribe 20 *.x; 2 subscribed 20 *.x
    1 publish 4 a.x 1; 1 accepted 4; 1 publish 5 a.y 0; 1 accepted 5; 1 publish 6 b.y 0; 1 accepted 6
    2 got 20 1 2 0 finish a.x 1; 2 got 20 1 4 0 finish a.x 0; 2 got 20 1 5 0 finish a.y 0
    1 publish 7 a.x 1; 1 accepted 7; 1 publish 8 a.x 0; 1 accepted 8; 2 got 20 1 8 1 finish a.x 0
    1 done; 2 done; 9 counts 12 12 0; 9 logged 0
"""
VALUE, FIRST_LIVE = "2 got 20 1 2 0 finish a.x 1", "2 got 20 1 4 0 finish a.x 0"
SENDER_DIES = ("1 bounced 4 20 closed 1", ""), ("1 done", "")
WORKER_IS_KILLED = ("2 left", "")


def kinds(text: str, *changes: tuple[str, str]) -> list[str]:
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    lines = [line for line in text.replace(";", "\n").split("\n") if line.strip()]
    records = [parse_record(f"{1000 * place} {line}") for place, line in enumerate(lines)]
    return [breach.kind for breach in checker.breaches(records)]


def pool_counts(finished: int, dead_letters: int, first_dead: int = 4) -> tuple[str, str]:
    return ("9 dead 20 pool 1 closed 1 4; 9 counts 7 6 1; 9 logged 1",
            f"9 dead 20 pool {dead_letters} closed 1 {first_dead}; "
            f"9 counts {finished + dead_letters} {finished} {dead_letters}; 9 logged {dead_letters}")


class Checker(unittest.TestCase):
    def test_sound_histories_pass(self) -> None:
        self.assertEqual(kinds(SOUND), [])
        self.assertEqual(kinds(POOL), [])
        self.assertEqual(kinds(POOL, *SENDER_DIES, WORKER_IS_KILLED), [])

    def test_each_breach_is_found(self) -> None:
        first, second = "2 got 20 1 1 0 finish", "2 got 20 1 2 0 finish"
        for expected, old, new in [
            ("reordering", f"{first}; {second}", f"{second}; {first}"),
            ("duplicate", second, f"{second}; {second}"),
            ("duplicate", "1 notice", "1 bounced 6 21 closed 0; 1 notice"),
            ("invented", "2 done", "2 got 20 1 99 0 finish; 2 done"),
            ("misdelivered", "2 got 20 1 2 0", "2 got 21 1 2 0"),
            ("unseen, loss, no bounce, needless loss", first, ""),
            ("unseen, loss, no bounce, needless loss", second, ""),
            ("loss", "2 got 22 1 4 1", "2 got 22 1 4 0"),
            ("loss", "dead 21 21", "dead 21 slot.1"),
            ("unbalanced", "counts 8", "counts 9"),
            ("unseen", "counts 8 5", "counts 9 6"),
            ("uncounted", "counts 8 5", "counts 6 3"),
            ("no counts", "9 counts 8 5 3", ""),
            ("log", "logged 3", "logged 2"),
            ("events", "9 dead 20 20 1 failed 1 11", ""),
            ("no bounce", "1 bounced 6 21 closed 0", ""),
            ("false bounce", "20 failed 1", "20 failed 0"),
            ("false bounce", "6 21 closed", "6 21 failed"),
            ("needless loss", "11 0 fail; 1 bounced 11 20 failed 1", "11 0 keep; 1 bounced 0 20 closed 1"),
            ("false refusal", "1 accepted 1;", "1 refused 1 full;"),
            ("false closing", "1 post 7 21", "1 post 7 20"),
            ("ended twice", "1 done", "1 ended 10 timeout 0 0 0; 1 done"),
            ("never ended", "1 ended 9 reply 1 1 9", ""),
            ("false end", "reply 1 1 9", "reply 1 1 10"),
            ("false end", "1 call 10 20 1", "1 call 10 20 2"),
            ("false end", "1 post 11", "2 got 20 1 10 0 finish; 1 post 11"),
            ("unbounded", "queue 2 100", "queue 2 201"),
            ("stale name", "notice 21 0", "notice 21 21"),
            ("notices", "1 notice 21 0", ""),
            ("notices", "1 notice 21 0", "1 notice 21 0; 1 notice 21 0"),
            ("port ids", "2 done", f"2 open {1 << 53} slot.2 0; 2 done"),
            ("starved", "2 done", "2 done; 9 silent 3"),
            ("fatal error", "2 done", "2 done; 9 broke 3"),
            ("cut off", "1 done", "1 disconnected"),
            ("not told", "1 done", "9 daemon_killed 1"),
        ]:
            with self.subTest(old=old, new=new):
                self.assertEqual(", ".join(kinds(SOUND, (old, new))), expected)

    def test_a_bounce_may_lack_its_message_or_be_refused_on_record(self) -> None:
        bounce = "1 bounced 6 21 closed 0"
        self.assertEqual(kinds(SOUND, (bounce, "1 bounced 0 21 closed 0")), [])
        self.assertEqual(kinds(SOUND, (bounce, "1 open 10 home 0; 9 unsent_bounces 10 1")), [])

    def test_each_record_of_a_lua_actor_is_a_finished_post_to_the_scribe(self) -> None:
        lua = "1 start", "3 start lua 0; 3 done; 1 start"
        self.assertEqual(kinds(SOUND, lua), ["uncounted"])
        self.assertEqual(kinds(SOUND, lua, ("counts 8 5", "counts 10 7")), [])

    def test_a_post_that_vanishes_is_found_though_its_sender_and_its_receiver_died(self) -> None:
        vanishes = *SENDER_DIES, WORKER_IS_KILLED, ("3 got 30 1 5 0 finish", "")
        self.assertEqual(kinds(POOL, *vanishes), ["unseen", "loss"])
        self.assertEqual(kinds(POOL, *vanishes, ("counts 7 6", "counts 7 5")), ["unbalanced", "loss"])
        self.assertEqual(kinds(POOL, *vanishes, ("counts 7 6", "counts 6 5")), ["loss"])
        self.assertEqual(kinds(POOL, *vanishes, pool_counts(5, 2)), [])

    def test_only_a_client_that_was_killed_may_not_have_reported_what_it_finished(self) -> None:
        killed = WORKER_IS_KILLED, *SENDER_DIES
        self.assertEqual(kinds(POOL, *killed, pool_counts(4, 3, first_dead=2)), [])
        self.assertEqual(kinds(POOL, *killed, pool_counts(5, 3, first_dead=2)), ["unseen"])
        self.assertEqual(kinds(POOL, *SENDER_DIES, pool_counts(5, 2, first_dead=3)), ["needless loss"])

    def test_a_gap_in_the_events_leaves_the_counts_to_judge(self) -> None:
        gap = "9 dead 20 pool 1 closed 1 4", "9 gap 0"
        self.assertEqual(kinds(POOL, gap), [])
        self.assertEqual(kinds(POOL, gap, *SENDER_DIES, ("3 got 30 1 5 0 finish", "")), ["unseen", "loss"])

    def test_a_clean_exit_returns_to_the_pool_what_was_not_seen(self) -> None:
        for delivered in 0, 1:
            dies = "3 got 30 1 5 0 finish", f"1 bounced 5 20 closed {delivered}"
            self.assertEqual(kinds(POOL, dies, pool_counts(5, 2)), ["not returned"])
        self.assertEqual(kinds(POOL, dies, pool_counts(5, 2), WORKER_IS_KILLED), [])

    def test_a_stop_waits_for_a_client_that_is_working(self) -> None:
        stop = *SENDER_DIES, ("3 done", "3 disconnected; 9 daemon_stopped")
        self.assertEqual(kinds(POOL, *stop), [])
        cut_off = "7 6 1; 9 logged 1", "7 5 2; 9 logged 2; 9 dead 30 pool 1 closed 1 7"
        self.assertEqual(kinds(POOL, *stop, cut_off), ["needless loss"])

    def test_order_differs_only_behind_a_member_that_closed(self) -> None:
        closes_early = ("2 left; 9 gone 2", "2 left"), ("1 post 6", "9 gone 2; 1 post 6")
        self.assertEqual(kinds(POOL, *closes_early), ["reordering"])

    def test_a_member_gets_no_more_than_its_concurrency(self) -> None:
        too_soon = "3 released 30 1 1; 3 got 30 1 6 0 finish", "3 got 30 1 6 0 finish; 3 released 30 1 1"
        self.assertEqual(kinds(POOL, too_soon), ["concurrency"])


def copies(change: int) -> tuple[str, str]:
    return "counts 12 12", f"counts {12 + change} {12 + change}"


class Feeds(unittest.TestCase):
    def test_a_sound_history_passes(self) -> None:
        self.assertEqual(kinds(FEED), [])

    def test_each_breach_is_found(self) -> None:
        second = "2 got 20 1 5 0 finish a.y 0"
        for expected, old, new, more_copies in [
            ("reordering", f"{FIRST_LIVE}; {second}", f"{second}; {FIRST_LIVE}", 0),
            ("duplicate, duplicate", second, f"{second}; {second}", 1),
            ("wrong name", second, "2 got 20 1 5 0 finish a.* 0", 0),
            ("unsubscribed", second, f"{second}; 2 got 20 1 6 0 finish b.y 0", 1),
            ("unsubscribed", VALUE, f"{VALUE}; 2 got 20 1 3 0 finish a.x 0", 1),
            ("no value", VALUE, "", -1),
            ("unsubscribed, no value", VALUE, "2 got 20 1 2 0 finish a.x 0", 0),
            ("stale value, gap", VALUE, "2 got 20 1 1 0 finish a.x 1", 0),
            ("false value", VALUE, "2 got 20 1 3 0 finish a.x 1", 0),
            ("false value, repeat", VALUE, "2 got 20 1 4 0 finish a.x 1", 0),
            ("late value", f"{VALUE}; {FIRST_LIVE}", f"{FIRST_LIVE}; {VALUE}", 0),
            ("repeat", VALUE, f"{VALUE}; {VALUE}", 1),
            ("gap", FIRST_LIVE, "", -1),
            ("gap", second, "", -1),
            ("gap", "1 8 1 finish", "1 8 0 finish", 0),
            ("false miss", "1 8 1 finish", "1 8 2 finish", 0),
            ("false miss", "1 5 0 finish", "1 5 1 finish", 0),
            ("unseen", "9 logged", "9 logged", 1),
        ]:
            with self.subTest(old=old, new=new):
                self.assertEqual(", ".join(kinds(FEED, (old, new), copies(more_copies))), expected)

    def test_a_value_that_was_left_unread_is_finished_only_if_the_daemon_says_so(self) -> None:
        unread = "9 logged", "9 unread 2; 9 logged"
        self.assertEqual(kinds(FEED, unread, copies(2)), [])
        self.assertEqual(kinds(FEED, unread, copies(3)), ["unseen"])
        self.assertEqual(kinds(FEED, unread, copies(1)), ["uncounted"])

    def test_an_ordinary_post_must_not_reach_a_pattern(self) -> None:
        self.assertIn("misdelivered", kinds(FEED, ("1 publish 5 a.y 0", "1 post 5 a.y 0")))

    def test_a_publish_that_overlaps_the_subscription_comes_as_its_value_or_after_it(self) -> None:
        publish, granted = "1 publish 4 a.x 1;", "2 subscribed 20 a.*"
        overlaps = (publish, ""), (granted, publish + granted)
        as_value = VALUE, "2 got 20 1 4 0 finish a.x 1"
        self.assertEqual(kinds(FEED, *overlaps), [])
        self.assertEqual(kinds(FEED, *overlaps, (FIRST_LIVE, ""), as_value, copies(-1)), [])
        self.assertEqual(kinds(FEED, *overlaps, as_value), ["repeat"])
        self.assertEqual(kinds(FEED, *overlaps, (FIRST_LIVE, ""), copies(-1)), ["gap"])

    def test_only_the_end_of_every_matching_subscription_cuts_a_snapshot_short(self) -> None:
        def leaving(*patterns: str) -> tuple[str, str]:
            return VALUE, "; ".join(f"2 unsubscribe 20 {each}; 2 unsubscribed 20 {each}" for each in patterns)

        ends = FEED[FEED.index("1 publish 7"):FEED.index("1 done")], ""
        self.assertEqual(kinds(FEED, leaving("a.*"), ends, copies(-4)), ["no value"])
        self.assertEqual(kinds(FEED, leaving("a.*", "*.x"), ends, copies(-4)), [])
        self.assertEqual(kinds(FEED, (VALUE, "9 stopping 2 0"), ends, copies(-4)), [])

    def test_a_miss_must_be_told_though_the_subscription_that_had_it_has_ended(self) -> None:
        leaves = "1 publish 8", "2 unsubscribe 20 a.*; 2 unsubscribed 20 a.*; 1 publish 8"
        self.assertEqual(kinds(FEED, leaves), [])
        self.assertEqual(kinds(FEED, leaves, ("1 8 1 finish", "1 8 0 finish")), ["gap"])

    def test_a_miss_counts_once_though_two_subscriptions_were_granted_out_of_order(self) -> None:
        crossed = ("2 subscribed 20 a.*; 2 subscribe 20 *.x; 2 subscribed 20 *.x",
                   "2 subscribe 20 *.x; 2 subscribed 20 *.x; 2 subscribed 20 a.*")
        self.assertEqual(kinds(FEED, crossed), [])
        self.assertEqual(kinds(FEED, crossed, ("1 8 1 finish", "1 8 0 finish")), ["gap"])

    def test_new_code_gets_what_waited_and_then_a_snapshot(self) -> None:
        def reloaded(*receipts: str) -> list[str]:
            successor = "3 start native 2; 3 open 30 feed 0; 3 inherit 30 a.*; 3 subscribed 30 a.*"
            return kinds(FEED, ("2 got 20 1 8 1 finish a.x 0", "; ".join([successor, *receipts])),
                         ("2 done", "3 done"), copies(len(receipts) - 1))

        waited, value = "3 got 30 1 8 1 finish a.x 0", "3 got 30 1 7 0 finish a.x 1"
        self.assertEqual(reloaded(waited, value), [])
        self.assertEqual(reloaded(waited), ["no value"])
        self.assertEqual(reloaded("3 got 30 1 5 0 finish a.y 0", waited, value), ["duplicate"])

    def test_a_retained_value_that_a_killed_client_had_not_reported_is_a_dead_letter(self) -> None:
        killed = ("2 start native", "2 start shm"), ("2 done", "9 dead_value 20 a.x 4 closed 1 2")
        no_bounces = "1 done", ""
        self.assertEqual(kinds(FEED, *killed, no_bounces, ("12 12 0; 9 logged 0", "12 8 4; 9 logged 4")), [])
        self.assertEqual(kinds(FEED, *killed, no_bounces, ("12 12 0; 9 logged 0", "11 7 4; 9 logged 4")),
                         ["uncounted"])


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
