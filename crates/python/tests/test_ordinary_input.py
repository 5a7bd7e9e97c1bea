"""What people really type and pipe, and what their type checker sees."""

import textwrap
import typing
from pathlib import Path

import pytest

import handseal
from handseal import _report


def test_coloured_text_is_refused_until_its_author_cleans_it(home, researcher):
    coloured = "\x1b[1;32m5 passed\x1b[0m"
    with pytest.raises(handseal.Refused) as refusal:
        researcher.sign("writer", coloured)
    assert refusal.value.code == "control-chars"
    assert "\n5 passed\n" in home.check(researcher.sign("writer", handseal.clean(coloured))).message


def test_a_misspelt_name_is_answered_with_the_right_one(home, researcher):
    for call, code in [
        (lambda: home.agent("writr"), "unknown-sender"),
        (lambda: researcher.sign("writr", "hello"), "not-allowed"),
        (lambda: researcher.handoff_request("writr", "task"), "not-allowed"),
    ]:
        with pytest.raises(handseal.Refused, match='write "writer" if you meant that') as refusal:
            call()
        assert refusal.value.code == code


def test_verdicts_and_reports_are_typed(python):
    program = """
        import handseal

        home = handseal.Home()
        verdict = home.check("{}")
        kept: handseal.Verdict = verdict
        if verdict:
            verdict.message.upper()
        verdict.message.upper()
        report = home.verify()
        findings: list[handseal.Finding] = report["handoffs"]["issues"]
        report["integrity"]["recrods"]
    """
    Path("program.py").write_text(textwrap.dedent(program))
    printed = python("-m", "mypy", "--strict", "program.py", status=1)
    errors = [line.split(":")[1] for line in printed.splitlines() if ": error:" in line]
    assert errors == ["9", "12"], printed


def test_a_report_has_the_members_that_its_types_say(home, researcher):
    researcher.handoff_request("writer", "task")
    report = home.verify()
    shapes = {name.title(): value for name, value in report.items() if name != "notes"}
    for name, value in {**shapes, "Finding": report["handoffs"]["issues"][0]}.items():
        shape = getattr(_report, name)
        assert shape.__required_keys__ <= value.keys() <= typing.get_type_hints(shape).keys()
