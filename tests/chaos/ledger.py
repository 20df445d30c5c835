"""Promise 2: every accepted post is either finished or a dead letter.

The actors' journals say which posts were finished. The daemon's counters, events, log and bounces must agree
with them, so the daemon cannot hide a loss by counting it as finished."""

import math
from collections import Counter, defaultdict
from typing import Iterator, NamedTuple, Optional

from history import POOLS, PROVIDED, Actor, Address, Breach, History, Message, Port, Receipt


class Loss(NamedTuple):
    """A post, or one member's copy of a topic's post, that was accepted and not finished."""

    post: Message
    port: Optional[int]  # of a copy

    @property
    def has_bounced(self) -> bool:
        return any(self.port in (None, bounce.port) for bounce in self.post.bounces)


def receipts_of(post: Message, port: Optional[int]) -> list[Receipt]:
    """Of a topic's post, only those of the copy for that port."""
    return [receipt for receipt in post.receipts if not post.is_copied or receipt.port.id == port]


def may_be_cut_off(receipt: Receipt) -> bool:
    """Whether the receiver may have ended after it wrote that it would finish the post, and before the daemon
    knew. A client reports in batches, so that can be any post of a client that did not end cleanly."""
    receiver = receipt.port.owner
    if receiver.is_client:
        return not receiver.has_drained and not receiver.has_left
    return receiver.was_killed and receipt.finishing is receiver.last_record


class Ledger:
    def __init__(self, history: History) -> None:
        self.history = history
        self.posts = [message for message in history.messages.values() if not message.is_call]
        self.gap = min((record.fields[0] for record in history.by_verb["gap"]), default=math.inf)
        self.dead = history.by_verb["dead"] + history.by_verb["dead_value"]
        self.ports_with_unfinished = {record.fields[0] for record in self.dead
                                      if record.fields[3] == "closed"}
        self.dead_values = {(record.fields[0], *record.fields[4:])
                            for record in history.by_verb["dead_value"]}
        self.maybe_unreported: set[Receipt] = set()
        self.finished = {receipt for port in history.ports.values() for receipt in self.finished_at(port)}
        self.losses = [loss for post in self.posts for loss in self.losses_of(post)]

    def finished_at(self, port: Port) -> Iterator[Receipt]:
        """A client finishes and reports a port's posts in order, and the events name the first that it had
        not reported when it ended. So that post divides the finished from the dead. Only a
        retained value that two subscriptions may each have given leaves in doubt which copy is meant."""
        is_in_doubt = False
        for receipt in port.receipts:
            message = receipt.message
            reason = None if receipt.is_retained else message.dead_at.get(port.id)
            if port.owner.is_client and may_be_cut_off(receipt):
                key = port.id, message.sender.id, message.serial
                is_named = receipt.is_retained and key in self.dead_values
                is_in_doubt |= is_named
                if reason == "closed" or (
                        is_named and sum(each.matches(str(message.to)) for each in port.subscriptions) == 1):
                    return
            if is_in_doubt:
                self.maybe_unreported.add(receipt)
            if not reason and receipt.finishing and not receipt.message.is_call:
                yield receipt

    def losses_of(self, post: Message) -> list[Loss]:
        unfinished = {receipt.port.id for receipt in post.receipts if receipt not in self.finished}
        if post.is_copied:
            return [Loss(post, port) for port in unfinished | post.dead_at.keys()]
        is_lost = bool(unfinished) if post.receipts else post.is_accepted or bool(post.dead_at)
        return [Loss(post, None)] if is_lost else []

    def finished_range(self) -> tuple[int, int]:
        """The least and the most posts that can have been finished. They differ only by what an abrupt end
        leaves in doubt."""
        actors = self.history.actors.values()
        to_scribe = sum(actor.record_count for actor in actors if actor.runtime == "lua")
        # A topic finishes each post by copying it.
        to_topic = [post for post in self.posts if post.is_copied and not post.refusal]
        unread = sum(record.fields[0] for record in self.history.by_verb["unread"])
        most = len(self.finished) + to_scribe + len(to_topic) + unread
        in_doubt = sum(not post.receipts and not (post.is_publish and post.is_accepted) for post in to_topic)
        in_doubt += sum(map(self.is_in_doubt, self.finished))
        return most - in_doubt, most

    def is_in_doubt(self, receipt: Receipt) -> bool:
        """An event names only the first of its repeats. For a client that is enough, as finished_at says, but
        an isolate finishes posts in any order."""
        receiver = receipt.port.owner
        may_be_unnamed = not receiver.is_client and receipt.port.id in self.ports_with_unfinished
        return receipt in self.maybe_unreported or (
            may_be_cut_off(receipt) and (may_be_unnamed or receiver.gone_by > self.gap))

    def counts_agree(self) -> Iterator[Breach]:
        accepted, finished, dead = self.history.by_verb["counts"][0].fields
        if accepted != finished + dead:
            yield Breach(2, "unbalanced", f"{accepted} posts were accepted, {finished} were finished and "
                                          f"{dead} are dead letters")
        least, most = self.finished_range()
        if not least <= finished <= most:
            yield Breach(2, "unseen" if finished > most else "uncounted",
                         f"the daemon counted {finished} posts as finished, and the receivers finished from "
                         f"{least} to {most}")
        logged = self.history.by_verb["logged"][0].fields[0]
        if logged != dead:
            yield Breach(2, "log", f"the log has {logged} of {dead} dead letters")

    def losses_are_dead_letters(self) -> Iterator[Breach]:
        """The events say how many dead letters each address had. Only those that fell in a gap in the events
        can stand for a loss at any address."""
        recorded: Counter[Address] = Counter()
        for record in self.dead:
            recorded[record.fields[1]] += record.fields[2]
        dead = self.history.by_verb["counts"][0].fields[2]
        unplaced = dead - recorded.total()
        if unplaced < 0 or (unplaced and self.gap == math.inf):
            yield Breach(2, "events", f"the events have {recorded.total()} of {dead} dead letters")
        lost = Counter(loss.post.to for loss in self.losses)
        if (lost - recorded).total() > max(unplaced, 0):
            for address in lost - recorded:
                suspects = [post for post, _ in self.losses if post.to == address and not post.dead_at]
                yield Breach(2, "loss", f"{lost[address]} posts to {address} were accepted and not finished, "
                                        f"and {recorded[address]} are dead letters; "
                                        f"suspects: {', '.join(map(str, suspects[:3]))}")

    def dead_letters_bounce(self) -> Iterator[Breach]:
        """Only a sender that lived to the end has read all its bounces. The conductor asks for none."""
        unsent: Counter[Actor] = Counter()
        for record in self.history.by_verb["unsent_bounces"]:
            if port := self.history.ports.get(record.fields[0]):
                unsent[port.owner] += record.fields[1]
        missing: dict[Actor, list[Message]] = defaultdict(list)
        for loss in self.losses:
            if loss.post.sender.is_done and loss.post.sender.runtime != "wire" and not loss.has_bounced:
                missing[loss.post.sender].append(loss.post)
        for sender, posts in missing.items():
            if len(posts) > sender.empty_bounces + unsent[sender]:
                yield Breach(2, "no bounce", f"{len(posts)} posts were not finished, such as {posts[0]}; "
                                             f"{sender.empty_bounces} bounces came without their message")

    def bounces_are_true(self) -> Iterator[Breach]:
        for post in self.posts:
            for bounce in post.bounces:
                seen = receipts_of(post, bounce.port)
                has_failed = any(receipt.plan == "fail" for receipt in seen)
                if (any(not bounce.delivered or receipt.port.id != bounce.port for receipt in seen) or
                        bounce.reason not in (("closed", "failed") if has_failed else ("closed",))):
                    yield Breach(2, "false bounce", f"{post}, which was seen {len(seen)} times: {bounce}")

    def dead_letters_have_causes(self) -> Iterator[Breach]:
        """A post is a dead letter only if its receiver failed on it, or if its port closed first."""
        holders: dict[Address, list[Port]] = defaultdict(list)
        for port in self.history.ports.values():
            holders[port.id].append(port)
            holders[port.name].append(port)
        for post, copy in self.losses:
            if seen := receipts_of(post, copy):
                receiver = seen[0].port.owner
                has_cause = (may_be_cut_off(seen[0]) if seen[0].finishing else
                             seen[0].plan == "fail" or not receiver.has_drained)
            else:  # a provided name's own queue is emptied when its isolate has failed for good
                has_cause = post.to in PROVIDED or any(
                    not port.has_drained and port.gone_by >= post.sent for port in holders[copy or post.to])
            if not has_cause:
                yield Breach(2, "needless loss", f"{post} is not counted as finished, for no cause")

    def unseen_posts_are_returned(self) -> Iterator[Breach]:
        """A clean close says what was not seen, and a pool gives that to a member that is left."""
        for post in self.posts:
            for bounce in post.bounces:
                port = self.history.ports.get(bounce.port)
                if not port or any(receipt.port is port for receipt in post.receipts):
                    continue
                was_closed_cleanly = port.owner.has_left or port.closed < math.inf
                if bounce.delivered and port.owner.is_client and was_closed_cleanly:
                    yield Breach(2, "not returned", f"{post} may have been handled, says its bounce, but "
                                                    f"{port.owner.id} closed cleanly without seeing it")
                elif not bounce.delivered and post.to in POOLS and self.had_other_member(port, post):
                    yield Breach(2, "not returned", f"{post} died unseen at port {port.id}, though its pool "
                                                    f"had another member")

    def had_other_member(self, port: Port, post: Message) -> bool:
        """Whether another was in the pool from before the post until after the port had closed."""
        return any(other.name == port.name and other is not port and other.receipts and
                   other.receipts[0].time < post.sent and other.receipts[-1].message.sent > port.gone_by
                   for other in self.history.ports.values())


def check(history: History) -> Iterator[Breach]:
    if not history.by_verb["counts"]:
        yield Breach(2, "no counts", "the round did not get as far as the daemon's counters")
        return
    ledger = Ledger(history)
    yield from ledger.counts_agree()
    yield from ledger.losses_are_dead_letters()
    yield from ledger.dead_letters_bounce()
    yield from ledger.bounces_are_true()
    yield from ledger.dead_letters_have_causes()
    yield from ledger.unseen_posts_are_returned()
