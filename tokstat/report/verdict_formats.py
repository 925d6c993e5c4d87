"""What `check` decided, for other programs: JSON, GitHub's annotations, Markdown and JUnit XML."""

from collections.abc import Callable
from typing import cast
from xml.etree import ElementTree

from tokstat.gates.verdict import Verdict
from tokstat.report.model import to_json
from tokstat.report.schema import ReportData
from tokstat.report.subject import data_name
from tokstat.report.verdict import conclusion, condensed, unlisted, verdict_blocks
from tokstat.report.writers import markdown
from tokstat.text import printable


def github_command(name: str, message: str, **properties: object) -> str:
    """One of the workflow commands of GitHub Actions."""

    def encode(value: object, special: str) -> str:
        codes = {ord(mark): f"%{ord(mark):02X}" for mark in special}
        return printable(str(value), keep_lines=True).translate(codes)

    listed = ",".join(f"{key}=" + encode(value, "%\n:,") for key, value in properties.items())
    return f"::{name} {listed}::" + encode(message, "%\n")


def _github(verdict: Verdict) -> str:
    # The runner obeys `##[command]` anywhere in an ordinary line, so users' text goes only into commands.
    results = condensed(verdict)
    lines = [f"pass  {one.rule}  {one.message}" for one in results if one.passed]
    failed = [(f"tokstat {one.rule}", one) for one in results if not one.passed]
    # GitHub shows only ten errors of a step: first each rule's headline, then an offender of each in turn.
    lines += [github_command("error", one.message, title=title) for title, one in failed]
    offenders = [(at, title, one) for title, result in failed for at, one in enumerate(result.offenders)]
    for _, title, (file, line, message) in sorted(offenders, key=lambda item: item[0]):
        lines.append(github_command("error", message, file=file.removeprefix("./"), line=line, title=title))
    partial = [f"Only {verdict.scope} was judged."] if verdict.scope else []
    lines += [github_command("notice", note, title="tokstat") for note in partial + verdict.notes]
    return "\n".join([*lines, conclusion(verdict), ""])


def _junit(verdict: Verdict) -> str:
    failures = sum(not result.passed for result in verdict.results)
    counts = {"tests": str(len(verdict.results)), "failures": str(failures), "errors": "0"}
    name = printable(data_name(cast(ReportData, verdict.report)))
    root = ElementTree.Element("testsuites", counts, name="tokstat")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name)
    for result in verdict.results:
        title = result.rule if result.group is None else f"{result.rule} {printable(result.group)}"
        case = ElementTree.SubElement(suite, "testcase", classname="tokstat", name=title)
        if result.passed:
            ElementTree.SubElement(case, "system-out").text = result.message
        else:
            places = [printable(f"{file}:{line}: {text}") for file, line, text in result.offenders]
            failure = ElementTree.SubElement(case, "failure", type=result.rule, message=result.message)
            failure.text = "\n".join([result.message, *places, unlisted(result)]).rstrip("\n")
    remarks = [*map(printable, verdict.notes), conclusion(verdict)]
    ElementTree.SubElement(suite, "system-out").text = "\n".join(remarks)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


FORMATS: dict[str, Callable[[Verdict], str]] = {
    "json": lambda verdict: to_json(verdict.to_dict()),
    "github": _github,
    "markdown": lambda verdict: markdown.render(verdict_blocks(verdict)),
    "junit": _junit,
}
