"""The base class for tests of the configuration file."""

import json

import harness

HEADINGS = {"added", "removed", "restarted", "changed", "needs_restart"}


class ConfigTest(harness.SystemTest):
    """Writes the configuration in etc/, so that its folder differs from the daemon's working folder. Each
    `config` argument is text, bytes, or a value to encode as JSON."""

    def write_config(self, config, name="isoport.json"):
        text = config if isinstance(config, (str, bytes)) else json.dumps(config)
        return self.write_file(f"etc/{name}", text)

    def start_configured(self, config, *flags, **options):
        self.write_config(config)
        return self.launch_daemon(harness.ISOPORTD, "--config", "etc/isoport.json", *flags, **options)

    def reload(self, config=None):
        """Reloads the configuration, and returns the parts of the daemon's report that are not empty."""
        if config is not None:
            self.write_config(config)
        report = self.observer.request("reload")
        self.assertEqual(report.keys(), HEADINGS)
        return {heading: words for heading, words in report.items() if words}

    def check(self, *flags):
        return self.run_program(harness.ISOPORTD, "--config", "etc/isoport.json", "--check", *flags)

    def assert_refused(self, config, *words):
        """Asserts that `isoportd --check` exits 1, and prints one error line that has these words."""
        if config is not None:
            self.write_config(config)
        result = self.check()
        self.assertEqual((result.returncode, result.stdout, result.stderr.count("\n")), (1, "", 1), result)
        for word in words:
            self.assertIn(word, result.stderr)
