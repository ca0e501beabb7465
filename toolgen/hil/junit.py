"""The outcome of each check, and hil.xml."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree


@dataclass(frozen=True)
class Check:
    group: str
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    message: str

    @classmethod
    def that(cls, holds: bool, group: str, name: str, message: str) -> "Check":
        return cls(group, name, "passed" if holds else "failed", message)


def to_xml(suite: str, checks: Sequence[Check], seconds: float) -> bytes:
    outcomes = [check.outcome for check in checks]
    counts = {"tests": len(checks), "failures": outcomes.count("failed"), "skipped": outcomes.count("skipped")}
    totals = {key: str(value) for key, value in counts.items()} | {"errors": "0", "time": f"{seconds:.2f}"}
    root = ElementTree.Element("testsuites", {key: totals[key] for key in totals if key != "skipped"})
    element = ElementTree.SubElement(root, "testsuite", totals, name=suite)
    for check in checks:
        case = ElementTree.SubElement(element, "testcase", classname=f"{suite}.{check.group}", name=check.name)
        text = re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "?", check.message)  # XML cannot hold these
        if check.outcome == "passed":
            ElementTree.SubElement(case, "system-out").text = text
        else:
            tag = "failure" if check.outcome == "failed" else "skipped"
            ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
