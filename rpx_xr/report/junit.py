"""The result of `check` as JUnit XML, for a CI dashboard."""

import sys
from xml.etree import ElementTree

import xarray as xr

from rpx_xr.display import visible
from rpx_xr.report import check_tables, terminal
from rpx_xr.report.appearance import Appearance
from rpx_xr.report.check import Checked

# Dashboards refuse a case without a time. All runs are tested together, so none has one of its own.
TIME = "0"


def render(result: xr.Dataset, appearance: Appearance) -> str:
    """A test case for each run. It fails where the command's exit status counts it as a failure."""
    checked, add = Checked(result), ElementTree.SubElement
    root = ElementTree.Element("testsuites")
    suite = add(root, "testsuite")
    properties = add(suite, "properties")
    for name, value in checked.counts.items():
        add(properties, "property", name=name, value=str(value))

    def case(task: object, model: object) -> ElementTree.Element:
        labels = {
            "classname": visible(appearance.label(task)),
            "name": visible(appearance.label(model)),
        }
        return add(suite, "testcase", labels, time=TIME)

    shown = check_tables.CheckTables(result, appearance, checked)
    for run in checked.runs:
        element, verdict = case(run["task"], run["model"]), run["verdict"]
        texts = (appearance.note(note).text for note in run["notes"])
        message = visible(" ".join([f"{verdict}.", *texts]))
        details = "\n".join(text for text, _ in terminal.lines(shown.of_run(run), sys.maxsize))
        if run["fails"]:
            add(element, "failure", type=verdict, message=message).text = details
        elif verdict == "new":
            add(element, "skipped", message=message)
        else:
            add(element, "system-out").text = details
    for model in checked.not_run if checked.needs_all else ():
        add(case("old models", model), "failure", type="not run", message="It has no new run.")
    if warnings := shown.warnings:
        add(suite, "system-out").text = "\n".join(map(visible, warnings))

    totals = {"name": "rpx-xr check", "tests": str(len(suite.findall("testcase")))}
    totals |= {"failures": str(len(suite.findall("*/failure"))), "errors": "0", "time": TIME}
    root.attrib, suite.attrib = totals, totals | {"skipped": str(len(suite.findall("*/skipped")))}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
