"""The commands of docs/services.md."""

from build_tree import SOURCE
from manual_case import PageTest, transcript


class ServicesPage(PageTest):
    def test_every_command_prints_what_the_page_says(self):
        page = (SOURCE / "docs/services.md").read_text()
        self.assertEqual(len(transcript(page)), page.count("\n$ "))
        self.start_daemon()
        for command, shown in transcript(page):
            printed, status = self.type(command)
            self.assertEqual((printed, status != 0), (shown, shown.startswith("isoport: ")), command)
