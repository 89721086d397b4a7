"""A report as JUnit XML, which CI services show as test results."""

from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ._text import as_text, inert

if TYPE_CHECKING:
    from ._report import Report


def render(report: Report) -> str:
    """One suite. An interrupted eval has an extra error, so that it cannot look like a success."""
    name, missing = inert(report.name), report.planned - len(report.trials)
    totals = {
        "name": name,
        "tests": str(len(report.trials) + bool(missing)),
        "failures": str(report.failed),
        "errors": str(report.errors + bool(missing)),
        "time": f"{report.seconds:.3f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, skipped="0")
    for trial in report.trials:
        case = trial.case
        title = inert(case.id) + (f" [{trial.repeat}]" if trial.repeat > 1 else "")
        test = SubElement(
            suite, "testcase", classname=name, name=title, time=f"{trial.seconds:.3f}"
        )
        if trial.status != "passed":
            tag = "error" if trial.error else "failure"
            SubElement(test, tag, message=inert(trial.reason)).text = inert(
                f"Input: {case.input}\nExpected: {as_text(case.expected)}\nAnswer: {trial.output}"
            )
    if missing:
        test = SubElement(suite, "testcase", classname=name, name="the eval ran to its end")
        SubElement(test, "error", message=f"{missing} of {report.planned} trials were not run.")
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
