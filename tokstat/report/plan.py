"""The section that ends a report: the steps to a `check` that passes, and what they keep."""

import json
from collections.abc import Iterator

from tokstat.report.blocks import Block, Paragraph, Phrase, Section, ShellCommand, paragraphs, pasted
from tokstat.report.commands import PLACEHOLDER, Commands, line
from tokstat.report.schema import Plan, PlanStep, PlanYield, ReportData
from tokstat.report.spelling import listed, percent
from tokstat.text import plural


def plan(report: ReportData) -> Iterator[Block]:
    """A check that passes as things are is not shown."""
    if not (found := report.get("plan")):
        return
    steps = found["steps"]
    optional = [block for step in found.get("optional", ()) for block in _step("Optional:", step)]
    if len(steps) < 2:
        yield from [Section("Plan", optional, "check passes already")] * bool(optional)
        return
    blocks = [block for number, step in enumerate(steps, 1) for block in _step(f"{number}.", step)]
    blocks += [*paragraphs(" ".join(_outcome(report, found))), *optional]
    remark = (
        f"{PLACEHOLDER} is your input, saved to a file" if Commands(report).lacks_paths else "in this order"
    )
    yield Section("Plan", blocks, remark, alert=Phrase(f"a plan of {plural(len(steps), 'step')}", "info"))


def _step(lead: str, step: PlanStep) -> Iterator[Block]:
    purpose = f"{lead} {step['purpose']}".replace("`", "")
    if step["action"] == "edit":
        yield Paragraph(purpose)
    elif file := step.get("file"):
        form = '"{}": {},' if file.lower().endswith(".json") else "{}: {}"
        options = step["trainer_options"].items()
        lines = (form.format(key, json.dumps(value, ensure_ascii=False)) for key, value in options)
        yield from pasted(f"{purpose}. In {file}", lines)
    elif words := step.get("command_options"):
        yield ShellCommand(f"{purpose}. In the training command", line(words))
    else:
        yield ShellCommand(purpose, line(step.get("command") or step.get("flags", [])))


def _outcome(report: ReportData, found: Plan) -> Iterator[str]:
    if not (keeps := found["keeps"]):
        return
    yield from _yield(keeps, report["records"]["read"])
    # A setting just before the check has pointed the run at them.
    if (outputs := found["outputs"]) and found["steps"][-2]["action"] != "set":
        instead = ", in the place of the data that the config names" * Commands(report).reads_config
        yield f"Train on {listed(outputs)}{instead}."
    if left := found["left"]:
        yield f"Left, and failing no check: {', '.join(left)}."


def _yield(keeps: PlanYield, read: int) -> Iterator[str]:
    whole, certainty = keeps["whole"], keeps["certainty"]
    share = "at least " * (certainty == "at_least")
    share += f"{whole:,} of {plural(read, 'record')} ({percent(whole, read)})"
    long = plural(keeps["shortened"], "long one")
    more = f", and as much of {long} as can be made to fit" if keeps["shortened"] else ""
    if repairable := keeps.get("repairable", 0):
        most = f"{whole + repairable:,} of {plural(read, 'record')} ({percent(whole + repairable, read)})"
        yield f"This keeps about {most} whole{more}."
        yield f"That figure is an estimate, and includes {repairable:,} for which the repair has to succeed."
        return
    yield f"This keeps {share} whole{more}."
    if certainty == "estimate":
        yield "That figure is an estimate."
