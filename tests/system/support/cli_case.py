"""What the tests of the command line share."""

import signal

import harness


class CommandTest(harness.SystemTest):
    def assert_error(self, result, status, code, *words):
        """The exit status, and one line on standard error with this code and these words."""
        self.assertEqual(result.returncode, status, result)
        self.assertRegex(result.stderr, rf"\Aisoport: {code}: [^\n]+\n\Z")
        for word in words:
            self.assertIn(word, result.stderr)

    def start_listener(self, name, *options, **popen):
        listener = self.start_cli("listen", name, *options, **popen)
        self.wait_for_name(name)
        return listener

    def restart_daemon_and_take(self, name, holder):
        """Registers the name before its holder, a process, can come back for it."""
        holder.send_signal(signal.SIGSTOP)
        self.daemon.kill()
        self.start_daemon()
        self.observer.open(name)
        holder.send_signal(signal.SIGCONT)
