"""What `check` decided, as blocks."""

from typing import cast

from tokstat.findings import KINDS
from tokstat.gates.verdict import Result, Verdict
from tokstat.report.blocks import Block, Conclusion, ItemList, ListItem, Phrase, Section, located, paragraphs
from tokstat.report.schema import ReportData
from tokstat.report.subject import title
from tokstat.text import plural

_GROUP_FAILURES = 30


def conclusion(verdict: Verdict) -> str:
    """Holds no text of the user's, and never claims more than was judged."""
    failed = len({(one.rule, one.limit) for one in verdict.results if not one.passed})
    text = f"Failed {plural(failed, 'rule')}" if failed else "Passed"
    limits = [f"on {verdict.scope} only"] * bool(verdict.scope)
    limits += ["judging an estimate"] * (not verdict.report["exact"])
    return ", ".join([text, *limits]) + "."


def condensed(verdict: Verdict) -> list[Result]:
    """The results, with one line for the findings that did not occur, and one for the groups that passed."""
    absent = [one.rule for one in verdict.results if one.passed and one.rule in KINDS]
    shown = [one for one in verdict.results if one.rule not in absent and one.group is None]
    by_group = [one for one in verdict.results if one.group is not None]
    failed = [one for one in by_group if not one.passed]
    shown += failed[:_GROUP_FAILURES]
    if more := len(failed[_GROUP_FAILURES:]):
        shown.append(
            Result("per group", False, None, None, f"and {plural(more, 'more failure')}: see --json")
        )
    if passing := {one.group for one in by_group} - {one.group for one in failed}:
        shown.append(
            Result("per group", True, None, None, f"every rule holds in {plural(len(passing), 'group')}")
        )
    if absent:
        other = "other " * any(one.rule in KINDS for one in shown)
        shown.append(Result("findings", True, 0, 0, f"no {other}forbidden finding"))
    return shown


def unlisted(result: Result) -> str:
    more = result.offender_count - len(result.offenders)
    return f"and {more:,} more" if more else ""


def _rules(verdict: Verdict) -> ItemList:
    items = []
    for result in condensed(verdict):
        mark = Phrase("pass", "good") if result.passed else Phrase("FAIL", "error")
        offenders: list[Block] = []
        if result.offenders and not result.passed:
            places = ItemList([located(*offender) for offender in result.offenders])
            offenders = [places, *paragraphs(unlisted(result), tone="quiet")]
        items.append(ListItem([mark, Phrase(result.rule, "strong"), Phrase(result.message)], offenders))
    return ItemList(items, ["result", "rule", "measured"] if items else ())


def verdict_blocks(verdict: Verdict) -> list[Block]:
    return [
        title("check" if verdict.passed else "check failed", cast(ReportData, verdict.report)),
        _rules(verdict),
        *paragraphs(*verdict.notes, tone="warning"),
        Conclusion(conclusion(verdict), "good" if verdict.passed else "error"),
    ]


def page_blocks(report: ReportData, verdict: Verdict | None) -> list[Block]:
    """The whole report, with the verdict after its title, or else the remark that there is none."""
    from tokstat.report.overview import report_blocks  # Most checks save no page.

    top, *rest = report_blocks(report)
    if verdict is None:
        cause = "no record was counted" if report["complete"] else "part of the input is unread"
        return [
            top,
            Section("Check", [], f"No verdict: {cause}", alert=Phrase("not judged", "error")),
            *rest,
        ]
    notes = [note for note in verdict.notes if note not in report["notices"]]  # The title has those.
    alert = Phrase("check passed", "good") if verdict.passed else Phrase("check failed", "error")
    blocks = [_rules(verdict), *paragraphs(*notes, tone="warning")]
    return [top, Section("Check", blocks, conclusion(verdict).removesuffix("."), alert=alert), *rest]
