"""Access rules for users and groups that do not exist, or cannot be looked up."""

from access_case import ALICE, STRANGER, AccessTest, User, needs_root, rule
from container_case import needs_mounts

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


@needs_mounts
class FailingLookUps(AccessTest):
    """The daemon has a list of users of its own, and cannot read that list while the file has no mode."""

    def setUp(self):
        super().setUp()
        self.users = self.write_file("passwd", f"alice:x:{ALICE.uid}:{ALICE.gid}::/:/bin/sh\n")
        self.write_file("nsswitch.conf", "passwd: files\n")
        mounts = 'for file in passwd nsswitch.conf; do mount --bind $file /etc/$file; done; exec "$@"'
        self.wrapper = ("unshare", "--mount", "sh", "-ec", mounts, "-",
                        "setpriv", "--bounding-set=-dac_override,-dac_read_search")
        self.rule = {"user": "alice", "own": ["service"]}

    def test_a_reload_is_refused_and_takes_no_name_away(self):
        self.start_with(self.rule, wrapper=self.wrapper)
        alice = self.connect_as(ALICE)
        alice.open("service")
        self.users.chmod(0)
        with self.refused("invalid", 'cannot look up the user "alice"'):
            self.reload_with(self.rule)
        self.observer.post("service", 1)
        self.assertEqual(alice.receive().message, 1)

    def test_the_daemon_starts_and_a_reload_finds_the_user_later(self):
        self.users.chmod(0)
        self.start_with(self.rule, wrapper=self.wrapper)
        self.wait_for_log('cannot look up the user "alice"', "grants nothing until a reload")
        self.users.chmod(0o644)
        self.reload_with(self.rule)
        self.connect_as(ALICE).open("service")
