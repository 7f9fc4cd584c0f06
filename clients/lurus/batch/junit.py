"""Formats the report as JUnit XML, with one test case for each prompt."""

from __future__ import annotations

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from lurus.batch.results import BatchReport, PromptResult, notes_of, title

# XML 1.0 cannot hold these, not even as character references.
_FORBIDDEN = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def junit_xml(report: BatchReport) -> bytes:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=report.file)
    for prompt in report.prompts:
        name = f"{prompt.number}: {title(prompt.text, prompt.id)}"
        case = SubElement(suite, "testcase", classname=report.file, name=name)
        if result := report.results.get(prompt.number):
            _describe(case, result)
        else:
            SubElement(case, "skipped", message="The batch stopped before this prompt.")
    if error := report.error:  # or a batch that never started would show as all skipped and green
        case = SubElement(suite, "testcase", classname=report.file, name="lurus batch")
        SubElement(case, "error", type=error.code, message=error.message).text = error.message
    totals = {
        "tests": str(len(suite)),
        "failures": str(report.failed),
        "errors": str(int(report.error is not None)),
        "time": f"{sum(each['durationSeconds'] for each in report.results.values()):.3f}",
    }
    root.attrib |= totals
    suite.attrib |= totals | {"skipped": str(len(report.prompts) - len(report.results))}
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    text = re.sub(_FORBIDDEN, lambda found: ascii(found[0])[1:-1], text)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def _describe(case: Element, result: PromptResult) -> None:
    case.set("time", f"{result['durationSeconds']:.3f}")
    if error := result["error"]:
        failure = SubElement(case, "failure", type=error["code"], message=error["message"])
        failure.text = error["message"]
    SubElement(case, "system-out").text = result["response"]
    if notes := notes_of(result):
        SubElement(case, "system-err").text = "\n".join(notes)
