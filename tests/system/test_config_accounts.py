"""Access rules for users and groups that do not exist."""

from access_case import ALICE, STRANGER, AccessTest, User, needs_root, rule

GONE = ({"user": "no-such-user", "admin": True}, {"group": "no-such-group", "admin": True})


@needs_root
class DeletedAccounts(AccessTest):
    def assert_only_alice_gets_in(self):
        self.connect_as(ALICE).request("status")
        # A rule whose name was not found must not stand for the id 0.
        for user in (STRANGER, User(STRANGER.uid, gid=0)):
            self.assertIn("no access rule is for it", self.run_cli_as(user, "status").stderr)
        for kind in ("user", "group"):
            self.wait_for_log(f'there is no {kind} "no-such-{kind}", so this rule grants nothing')

    def test_the_daemon_starts_and_the_other_rules_hold(self):
        self.start_with(*GONE, rule(ALICE, inspect=True))
        self.assert_only_alice_gets_in()

    def test_a_reload_succeeds_and_the_other_rules_hold(self):
        self.start_with()
        self.reload_with(*GONE, rule(ALICE, inspect=True))
        self.assert_only_alice_gets_in()
