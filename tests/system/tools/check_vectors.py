#!/usr/bin/python3
"""Sends every encoding of the msgpack test suite through a Lua echo isolate, and compares values.

    PYTHONPATH=tests/system/support tests/system/tools/check_vectors.py SUITE.json

The suite is Yusuke Kawasaki's, at github.com/kawanet/msgpack-test-suite.
"""

import argparse
import json
import sys
import unittest
from pathlib import Path
from typing import Any

import msgpack

import wire
from protocol_case import ECHO, ProtocolTest, spelled

FLOAT_MARKERS = (0xca, 0xcb)


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text.replace("-", ""))


def expected_value(case: dict, encoding: bytes) -> Any:
    """The case's value. The suite lists integer and float encodings together, and each must keep its type."""
    if "bignum" in case or "number" in case:
        number = int(case["bignum"]) if "bignum" in case else case["number"]
        return float(number) if encoding[0] in FLOAT_MARKERS else number
    if "binary" in case:
        return from_hex(case["binary"])
    if "timestamp" in case:
        return msgpack.Timestamp(*case["timestamp"])
    if "ext" in case:
        return msgpack.ExtType(case["ext"][0], from_hex(case["ext"][1]))
    [kind] = case.keys() - {"msgpack"}
    return case[kind]


class Vectors(ProtocolTest):
    def __init__(self, suite: dict) -> None:
        super().__init__()
        self.suite = suite
        self.passed = 0

    def runTest(self) -> None:
        client = self.connect()
        self.spawn(client, ECHO)
        for group, cases in self.suite.items():
            for case in cases:
                for encoding in map(from_hex, case["msgpack"]):
                    with self.subTest(group, encoding=encoding.hex()):
                        echoed = client.call("echo", wire.Raw(encoding))
                        self.assertEqual(spelled(echoed), spelled(expected_value(case, encoding)))
                        self.passed += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the suite's JSON file")
    vectors = Vectors(json.loads(parser.parse_args().path.read_bytes()))
    result = unittest.TestResult()
    vectors.run(result)
    problems = result.errors + result.failures
    for test, trace in problems:
        print(f"{test}\n{trace}")
    print(f"{vectors.passed} passed, {len(problems)} failed")
    return 0 if vectors.passed and not problems else 1


if __name__ == "__main__":
    sys.exit(main())
