"""The commands of docs/topics.md."""

from build_tree import SOURCE
from manual_case import PageTest, pattern_of, transcript


class TopicsPage(PageTest):
    def test_every_command_prints_what_the_page_says(self):
        page = (SOURCE / "docs/topics.md").read_text()
        self.assertEqual(len(transcript(page)), page.count("\n$ "))
        self.start_daemon()
        for command, shown in transcript(page):
            printed, status = self.type(command)
            self.assertRegex(printed, rf"\A{pattern_of(shown, False)}\Z", command)
            self.assertEqual(status, 0, command)
