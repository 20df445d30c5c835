"""The allow-list for shell commands that tests take from the manual.

Tests often run as root, and the manual also shows how to install packages and stop services. A command passes
only if it runs the programs listed here, names no path outside the test's folder, and signals only the
shell's own jobs. This guards against a careless edit to a page. It is not a sandbox.
"""

import os
import re
import shlex
from pathlib import Path
from typing import Iterator

PROGRAMS = {"isoport", "isoportd", "./query", "break", "cat", "cc", "cd", "cp", "echo", "exec", "export",
            "head", "kill", "ls", "mkdir", "pkg-config", "printf", "python3", "runuser", "sed", "seq",
            "sleep", "tr", "unset", "wait"}
HARMLESS_PATHS = re.compile(r"/dev/null|/dev/tcp/127\.0\.0\.1/\d+")

# `kill` may be given a signal's name, a job, or a variable in which the page keeps `$!`.
KILL_ARGUMENT = re.compile(r"-[A-Z]+|%\d+|\$daemon|\$alerts|\$worker")

HERE_DOCUMENT = re.compile(r"<<'END'\n(?:.*\n)*?END$", re.MULTILINE)
QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#.*""")
SEPARATOR = re.compile(r"[;&|()\n]+|[<>]\(")
REDIRECTION = re.compile(r"&?[<>]+&?")
ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)


class Forbidden(AssertionError):
    pass


def words_of(script: str) -> list[str]:
    def check_or_drop(match: re.Match) -> str:
        if match[0].startswith('"') and re.search(r"\$\(|`", match[0]):
            raise Forbidden(f"{match[0]} hides a command in quotes")
        return "" if match[0].startswith("#") else match[0]

    script = QUOTED_OR_COMMENT.sub(check_or_drop, HERE_DOCUMENT.sub("", script))
    if "`" in QUOTED_OR_COMMENT.sub("", script):
        raise Forbidden("backquotes hide a command; write $(...)")
    lexer = shlex.shlex(script.replace("$(jobs -p)", "%1"), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    return list(lexer)


def simple_commands(words: list[str]) -> Iterator[list[str]]:
    """Yields each command, without its redirections. The words after `--` count as a separate command,
    because `runuser` and `isoport serve` run them."""
    command: list[str] = []
    remaining = iter([*words, ";"])
    for word in remaining:
        if REDIRECTION.fullmatch(word):
            next(remaining)
            if command and command[-1].isdigit():
                command.pop()
        elif SEPARATOR.fullmatch(word) or word == "--":
            if command and command[0] != "for":
                yield command
            command = []
        elif command or not (word in ("do", "done") or ASSIGNMENT.fullmatch(word)):
            command.append(word)


def check_commands(script: str, folder: Path) -> str:
    """Returns `script` if the allow-list passes it, and raises Forbidden otherwise. `folder` holds the
    home and the working folder of the shell that will run the script."""
    words = words_of(script)
    for word in words:
        path = re.sub(r"^[\w-]+=", "", word)
        path = re.sub(r"^(~|\$HOME|\$PWD)(?=/|$)", str(folder), path)
        if (path.startswith(("/", "..")) and not HARMLESS_PATHS.fullmatch(path) and
                not Path(os.path.normpath(folder / path)).is_relative_to(folder)):
            raise Forbidden(f"{word} is outside the test's folder, in: {script}")
    for program, *arguments in simple_commands(words):
        if program not in PROGRAMS or (program == "exec" and arguments):
            raise Forbidden(f"{program} is not on the allow-list in {__file__}, in: {script}")
        if program == "runuser" and len(arguments) != 2:
            raise Forbidden(f"runuser must be written as runuser -u USER -- COMMAND, in: {script}")
        if program == "kill" and not all(map(KILL_ARGUMENT.fullmatch, arguments)):
            raise Forbidden(f"kill may only signal the shell's own jobs, in: {script}")
    return script
