"""Bash completion and the man pages keep in step with the programs."""

import os
import re
import shlex

import harness
from build_tree import BUILD, SOURCE, output_of
from harness import ISOPORT, ISOPORTD
from protocol_case import ECHO, ProtocolTest

# What bash does when Tab is pressed after the words that are given.
PRESS_TAB = f"""
    source /usr/share/bash-completion/bash_completion
    source {shlex.quote(str(SOURCE))}/conf/isoport.bash
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*" COMP_POINT=${{#COMP_LINE}}
    [[ $(complete -p "${{1##*/}}") =~ -F\\ ([^ ]+) ]] && "${{BASH_REMATCH[1]}}"
    for word in "${{COMPREPLY[@]}}"; do echo "$word"; done
"""


def commands():
    """From the source, so that these tests do not read the help in the way that completion does."""
    table = re.search(r"commands\[\] = \{(.*?)\}", (SOURCE / "client/cli/main.c").read_text(), re.DOTALL)[1]
    return re.findall(r"&(\w+)_command", table)


def options_of(*command):
    help = output_of(*command, "--help")
    return {option for entry in re.findall(r"^  (--[\w-]+(?:, --[\w-]+)*)", help, re.MULTILINE)
            for option in entry.split(", ")}


class Completion(ProtocolTest):
    def offers(self, *words):
        return self.run_program("bash", "-c", PRESS_TAB, "bash", *words).lines

    def test_every_command_is_offered(self):
        self.assertCountEqual(self.offers(ISOPORT, ""), commands())
        self.assertEqual(self.offers(ISOPORT, "--socket", "path", "help", "lo"), ["lookup"])

    def test_a_command_is_offered_its_own_options(self):
        self.assertCountEqual(self.offers(ISOPORT, "call", "-"),
                              ["--timeout", "--json", "--socket", "--help", "--version"])
        self.assertCountEqual(self.offers(ISOPORT, "listen", "x", "--"), options_of(ISOPORT, "listen"))

    def test_the_daemon_is_offered_its_options_and_limits(self):
        self.assertCountEqual(self.offers(ISOPORTD, "--"), options_of(ISOPORTD))
        self.assertCountEqual(self.offers(ISOPORTD, "--limit", ""),
                              [f"{key}=" for key in self.status()["limits"]])

    def test_files_are_offered_where_one_is_wanted(self):
        self.write_file("thing.lua", "")
        for words in ([ISOPORT, "spawn"], [ISOPORT, "run", "--name", "x"], [ISOPORTD, "--config"]):
            self.assertEqual(self.offers(*words, "th"), ["thing.lua"])
        self.assertEqual(self.offers(ISOPORT, "run", "--name", "th"), [])

    def test_names_and_isolates_come_from_the_daemon(self):
        self.spawn(self.connect(), ECHO, name="my echo")
        self.environment["ISOPORT_SOCKET"] = self.folder / "elsewhere"
        command = [ISOPORT, "--socket", self.socket_path]
        self.assertEqual(self.offers(*command, "call", "--timeout", "1s", ""), ["echo"])
        self.assertEqual(self.offers(*command, "call", "echo", ""), [])
        self.assertEqual(self.offers(*command, "kill", ""), [r"my\ echo"])
        self.assertEqual(self.offers(ISOPORT, f"--socket={self.socket_path}", "call", ""), ["echo"])
        self.assertEqual(self.offers(ISOPORT, "call", ""), [])

    def test_programs_are_offered_to_the_commands_that_take_them(self):
        config = self.write_file("isoport.json", '{"programs": {"far": {"external_user": 61001}}}')
        self.launch_daemon(ISOPORTD, "--config", config)
        for command, offered in {"start": ["far"], "stop": ["far"], "inspect": ["far"], "kill": []}.items():
            self.assertEqual(self.offers(ISOPORT, command, ""), offered)
        self.assertEqual(self.offers(ISOPORT, "stop", "far", ""), [])

    def test_only_queues_are_offered_to_the_commands_for_queues(self):
        self.holder("plain")
        self.cli_output("queue", "create", "work")
        self.assertEqual(self.offers(ISOPORT, "queue", ""), ["create", "delete"])
        for words in (["queue", "delete"], ["enqueue", "--key", "k"], ["jobs"]):
            self.assertEqual(self.offers(ISOPORT, *words, ""), ["work"])
        self.assertEqual(self.offers(ISOPORT, "serve", ""), ["plain", "work"])

    def test_patterns_are_offered_only_where_they_are_taken(self):
        client, port = self.holder("plain")
        for name in ("news", "site.*"):
            client.request("register", name=name, port=port, kind="topic")
        for words in (["subscribe"], ["subscribe", "news"], ["retained", "--clear"]):
            self.assertEqual(self.offers(ISOPORT, *words, ""), ["news", r"site.\*"])
        self.assertEqual(self.offers(ISOPORT, "publish", ""), ["news"])
        self.assertEqual(self.offers(ISOPORT, "post", ""), ["news", "plain"])

    def test_methods_are_offered_after_a_service(self):
        client = self.connect()
        interface = {"description": "Methods:\n  not_one()",
                     "methods": {"get": {"description": "x()"}, "get.all": {}, "set": {}}}
        for name in ("lights", "$(>made)"):
            client.request("register", name=name, port=client.open(), interface=interface)
        self.assertEqual(self.offers(ISOPORT, "call", "lights", ""), ["get", "get.all", "set"])
        for name in ("$(>made)", r"\$\(\>made\)", "'$(>made)'"):
            self.assertEqual(self.offers(ISOPORT, "post", "--timeout", "1s", name, "s"), ["set"])
        self.assertFalse(os.path.exists(self.folder / "made"))
        self.assertEqual(self.offers(ISOPORT, "call", "lights", "set", ""), [])
        self.assertEqual(self.offers(ISOPORT, "describe", "l"), ["lights"])

    def test_a_name_stays_text(self):
        self.holder("$(>made);`>made`")
        [offer] = self.offers(ISOPORT, "post", "")
        self.assertEqual(self.run_program("bash", "-c", f"echo {offer}").lines, ["$(>made);`>made`"])
        self.assertFalse(os.path.exists(self.folder / "made"))


def converted(name):
    """The build makes this file, unless the source is a tarball that has it."""
    built = BUILD / f"conf/man/{name}.in"
    return built if built.exists() else SOURCE / f"conf/man/{name}.in"


class ManPages(harness.SystemTest):
    def page(self, name, folder=BUILD / "conf/man"):
        path = folder / name
        result = self.run_program("groff", "-man", "-Tascii", "-P-cbou", "-ww", "-k", path)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertNotRegex(result.stdout, r"```|\]\(\S+\.md|\|---|\n *## ")
        return " ".join(result.stdout.split())

    def assert_mentions(self, page, words):
        self.assertEqual([word for word in words if not re.search(rf"(?<![\w-]){word}(?![\w-])", page)], [])

    def test_isoport_1_has_every_command_and_option(self):
        options = set().union(*(options_of(ISOPORT, command) for command in commands()))
        self.assert_mentions(self.page("isoport.1"), [*commands(), *options])

    def test_isoportd_8_has_every_option(self):
        self.assert_mentions(self.page("isoportd.8"), options_of(ISOPORTD))

    def test_isoport_json_5_has_every_limit_and_right(self):
        self.assert_mentions(self.page("isoport.json.5"), [*self.status()["limits"], "subscribe", "inspect"])

    def test_the_paths_of_a_deep_prefix_are_given_whole(self):
        prefix = "/home/some-one" + "/deeper" * 20
        for name in ("isoport.1", "isoport.json.5", "isoportd.8"):
            finished = self.run_program(SOURCE / "conf/man/finish", "1.0", f"{prefix}/etc/isoport",
                                        f"{prefix}/doc", input=converted(name).read_text())
            self.write_file(name, finished.stdout)
            text = self.page(name, self.folder).replace("/ ", "/")
            self.assertIn(f" {prefix}/doc", text)
            self.assertEqual(text.count("/etc/isoport"), text.count(f"{prefix}/etc/isoport"))
            self.assertNotRegex(text, r"\w/home/some-one")

    def test_without_lowdown_the_conversion_says_what_to_install(self):
        result = self.run_program(SOURCE / "conf/man/convert", SOURCE / "conf/man/isoport.1.md",
                                  env={"PATH": self.folder})
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("apt-get install lowdown", result.stderr)
