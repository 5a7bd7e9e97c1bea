"""Prints Python's verdicts on the cases on standard input. `fixtures.test.mjs` runs it."""

import dataclasses
import json
import sys

import handseal

verdicts = []
for case in json.load(sys.stdin.buffer):
    home = handseal.Home(case["path"])
    for verdict in map(home.check, case["requests"]):
        verdicts.append({"ok": bool(verdict), **dataclasses.asdict(verdict)})
    home.close()
json.dump(verdicts, sys.stdout)
