"""The README and the first page work, links lead somewhere, and the architecture page is true."""

import re

import harness
from build_tree import SOURCE
from manual_case import PageTest


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class GettingStarted(PageTest):
    def test_every_command_prints_what_the_page_says(self):
        self.follow((SOURCE / "docs/getting-started.md").read_text().replace("BUILD", f"{self.folder}/bin"))


class Readme(PageTest):
    def test_its_example_works_for_a_user_with_no_runtime_folder(self):
        blocks = re.findall(r"```sh\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL)
        [start] = (block for block in blocks if "isoportd &" in block)
        [talk] = (block for block in blocks if "isoport spawn" in block)
        (self.folder / "conf").symlink_to(SOURCE / "conf")
        self.type("unset ISOPORT_SOCKET XDG_RUNTIME_DIR")
        self.assertIn("ISOPORT_SOCKET=$HOME/", start)  # or the daemon would take the system's socket
        self.type(start)
        self.wait_until(lambda: self.type("isoport status")[1] == 0, "the daemon to listen")
        printed, _ = self.type(talk)
        self.assertRegex(printed, r"\A\d+\n5\n\d+\n(?s:.*) counter (?s:.*) events ")
        self.wait_until(lambda: '{"door":"open"}\n' in self.shell.stdout, "the listener to print")
        [queue] = (block for block in blocks if "isoport queue create" in block)
        self.assertEqual(self.type(queue), ('1\n"AGAIN"\n', 0))


class Links(harness.SystemTest):
    def test_every_link_to_a_heading_finds_it(self):
        links = [(page, page.parent / target if target else page, anchor)
                 for page in [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]
                 for target, anchor in re.findall(r"\]\(([\w./-]+\.md)?#([^)]+)\)", page.read_text())]
        self.assertGreater(len(links), 20)
        self.assertEqual([f"{page.name}: {target.name}#{anchor}" for page, target, anchor in links
                          if anchor not in anchors_of(target)], [])

    def test_the_readme_leads_to_every_page(self):
        readme = (SOURCE / "README.md").read_text()
        pages = [f"docs/{page.name}" for page in SOURCE.glob("docs/*.md")]
        self.assertEqual([page for page in pages if f"({page})" not in readme], [])


class Architecture(harness.SystemTest):
    page = (SOURCE / "docs/architecture.md").read_text()

    def test_every_path_on_the_page_exists(self):
        paths = re.findall(r"`(\w+/[\w./-]+)`", self.page)
        self.assertIn("daemon/delivery/send.c", paths)
        self.assertEqual([path for path in paths if not (SOURCE / path).exists()], [])

    def test_each_step_of_the_call_the_publish_and_the_job_names_functions_of_its_file(self):
        steps = re.findall(r"^\| \d+ \| `(.+?)` \| (.*)", self.page, re.MULTILINE)
        self.assertEqual(len(steps), 11 + 8 + 8)
        for path, text in steps:
            for function in set(re.findall(r"`(\w+)`", text)) - {"iso_call"}:
                self.assertIn(f"{function}(", (SOURCE / path).read_text(), f"{function} in {path}")

    def test_every_identifier_on_the_page_is_in_the_source(self):
        source = "".join(path.read_text() for folder in ("daemon", "client", "proto")
                         for path in (SOURCE / folder).glob("**/*.[ch]"))
        quoted = set(re.findall(r"`((?:struct )?\w+_\w+|struct \w+)`", self.page)) - {"pthread_mutex"}
        self.assertGreater(len(quoted), 40)
        self.assertEqual([name for name in quoted if not re.search(rf"\b{name}\b", source)], [])

    def test_includes_point_one_way(self):
        self.assertEqual(self.run_program(SOURCE / "scripts/check-includes").stdout, "")

    def check_includes(self, files, *options):
        for path, text in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            self.write_file(path, text)
        return self.run_program(SOURCE / "scripts/check-includes", *options, self.folder)

    def test_an_include_that_points_the_wrong_way_is_found(self):
        wrong = {"proto/a.h": '"daemon/actor/port.h"', "client/lib/a.c": '"client/cli/inspect/table.h"',
                 "client/cli/a.c": '"client/lib/session/client.h"',
                 "client/cli/base/a.c": '"client/cli/top/a.h"', "daemon/actor/b.c": "<lua.h>",
                 "daemon/delivery/a.c": '"daemon/dispatch/hub.h"', "daemon/native/a.c": '"../lua/state.h"',
                 "daemon/isolate/a.c": '"daemon/service/service.h"',
                 "daemon/service/a.c": '"daemon/connection/transport/channel.h"',
                 "daemon/lua/a.c": '"daemon/connection/transport/channel.h"'}
        check = self.check_includes({path: f'#include "proto/fault.h"\n#include {header}\n'
                                     for path, header in wrong.items()})
        self.assertEqual(check.returncode, 1)
        self.assertCountEqual([line.split(":#")[0] for line in check.lines], [f"{path}:2" for path in wrong])

    def test_a_cycle_is_listed_and_past_eight_modules_is_a_fault(self):
        for size, options, status in (8, ["--cycles"], 0), (9, [], 1):
            ring = {f"proto/m{index}.c": f'#include "proto/m{(index + 1) % size}.h"\n'
                    for index in range(size)}
            check = self.check_includes(ring, *options)
            modules = " ".join(f"proto/m{index}" for index in range(size))
            self.assertEqual(check.lines, [f"a cycle of {size} modules: {modules}"])
            self.assertEqual(check.returncode, status)

    def test_a_crowded_folder_and_an_unlisted_one_are_found(self):
        check = self.check_includes({f"proto/m{index}.c": "" for index in range(41)} | {"daemon/new/a.c": ""})
        self.assertEqual((check.returncode, [line.split(":")[0] for line in check.lines]),
                         (1, ["daemon/new/a.c", "proto"]))
