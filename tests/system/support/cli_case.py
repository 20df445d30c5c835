"""The base class for tests of the `isoport` command."""

import signal

import harness


class CommandTest(harness.SystemTest):
    def assert_error(self, result, status, code, *words):
        """Asserts the exit status, and that standard error is one line with this code and these words."""
        self.assertEqual(result.returncode, status, result)
        self.assertRegex(result.stderr, rf"\Aisoport: {code}: [^\n]+\n\Z")
        for word in words:
            self.assertIn(word, result.stderr)

    def start_listener(self, name, *options, **popen):
        listener = self.start_cli("listen", name, *options, **popen)
        self.wait_for_name(name)
        return listener

    def restart_daemon_and_take(self, name, holder):
        """Restarts the daemon, and registers `name` before the process `holder` can reconnect and do so."""
        holder.send_signal(signal.SIGSTOP)
        self.daemon.kill()
        self.start_daemon()
        self.observer.open(name)
        holder.send_signal(signal.SIGCONT)
