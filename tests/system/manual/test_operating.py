"""The commands of docs/operating.md. The page's paths stand for folders of the test's own."""

import os
import shutil

from build_tree import SOURCE
from manual_case import PageTest

# These would change the machine, or need systemd to be running.
CHECKED_ELSEWHERE = (
    "scripts/package", "apt-get install",  # The package stage of .ci/run, which runs this test on the result.
    "autoreconf",  # test_install, and make distcheck.
    "systemd-sysusers", "systemctl",  # test_units runs what the units would.
    "journalctl")  # test_systemd.Journal.


def cannot_run(command):
    return command.startswith(CHECKED_ELSEWHERE) or (command.startswith("runuser") and os.geteuid() != 0)


class OperatorsPage(PageTest):
    def test_every_command_prints_what_the_page_says(self):
        # As `make install` leaves it.
        (self.folder / "etc/conf.d").mkdir(parents=True)
        shutil.copy(SOURCE / "conf/isoport.json", self.folder / "etc")
        page = (SOURCE / "docs/operating.md").read_text()
        page = page.replace("/etc/isoport", f"{self.folder}/etc").replace("/run/isoport", str(self.folder))
        self.follow(page, skips=cannot_run, have_ids=("isoport isolates", "isoport reload counter"))
