"""usage: coverage_report.py SOURCE-FOLDER LCOV-FILE. The output of scripts/coverage."""

import collections
import sys
from pathlib import Path

PRODUCT = ("client", "daemon", "proto")
LISTED = [Path("proto"), *(Path("daemon", layer) for layer in ("actor", "delivery", "dispatch", "isolate"))]


def read_counts(root: Path, lcov: Path) -> dict[Path, collections.Counter[int]]:
    """How often each line of the product ran."""
    files: dict[Path, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for record in lcov.read_text().splitlines():
        key, _, value = record.partition(":")
        if key == "SF":
            counts = files[Path(value).resolve()]
        elif key == "DA":
            line, count = map(int, value.split(","))
            counts[line] += count
    return {path.relative_to(root): counts for path, counts in sorted(files.items())
            if any(path.is_relative_to(root / folder) for folder in PRODUCT)}


def judge(counts: collections.Counter[int], source: list[str]) -> dict[int, bool]:
    """Whether each line ran. Closing braces are left out. llvm-cov miscounts the later lines of a macro's
    arguments, so a line after a comma goes with the one before it."""
    ran: dict[int, bool] = {}
    for line in sorted(counts):
        if source[line - 1].strip() != "}":
            ran[line] = counts[line] > 0 or (source[line - 2].endswith(",") and ran.get(line - 1, False))
    return ran


def main(root: Path, lcov: Path) -> None:
    folders: dict[str, list[bool]] = collections.defaultdict(list)
    for path, counts in read_counts(root, lcov).items():
        source = (root / path).read_text().split("\n")
        for line, has_run in judge(counts, source).items():
            folders["/".join(path.parent.parts[:2])].append(has_run)
            if not has_run and path.parent in LISTED:
                print(f"{path}:{line}: {source[line - 1].strip()}")
    everything = [has_run for lines in folders.values() for has_run in lines]
    print(f"\n{'folder':16}{'lines':>7}{'missed':>8}{'covered':>9}")
    for name, lines in [*sorted(folders.items()), ("all", everything)]:
        print(f"{name:16}{len(lines):7}{lines.count(False):8}{sum(lines) / len(lines):9.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
