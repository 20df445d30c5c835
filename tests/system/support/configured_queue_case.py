"""The base class of the tests of queues that are in the configuration."""

import textwrap

from config_case import ConfigTest
from queue_case import QueueCase

PRELUDE = 'local iso = require "isoport"; print("started"); '

# Answers each job with its message.
ECHO_WORKER = 'iso.register("work", iso.port(function(message) return message end))'


class ConfiguredQueueCase(QueueCase, ConfigTest):
    """`self.config` is the configuration, which a restart of the daemon uses again."""

    def setUp(self):
        super().setUp()
        self.config = {"queues": {"work": {}}}

    def start_daemon(self):
        return self.start_configured(self.config)

    def write_worker(self, source):
        """The script can use `iso`. It renames a new file into place, since the daemon may be reading."""
        self.write_file("etc/new.lua", PRELUDE + textwrap.dedent(source)).rename(self.folder / "etc/work.lua")

    def provide(self, source=ECHO_WORKER, **entry):
        """Adds the isolate "work" to `self.config`."""
        self.write_worker(source)
        self.config["isolates"] = {"work": {"script": "work.lua", **entry}}

    def starts(self):
        """How often this daemon has begun to run the worker's script."""
        return self.daemon.log.count(": started\n")

    def outcome(self, id):
        return self.job(id, "state", "attempts", "result", wait=True)
