"""A report as GitHub-flavoured Markdown, short enough for a pull request."""

import re

from tokstat.findings import KINDS
from tokstat.report import tables
from tokstat.report.tables import Data, Table
from tokstat.text import excerpt, plural, printable

_EXAMPLES, _ROWS, _CELL = 3, 20, 300
_SYNTAX = re.compile(r"[\\`*\[\]<>|~&#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=:)|^[-+=:]")
# GitHub finds mentions, issues, emoji and links after it has undone escapes. A zero-width space stops it.
_LINKED = re.compile(
    r"(?<=@)(?=\w)|(?<=#)(?=\d)|(?<=\bGH-)(?=\d)|(?<=:)(?=//|(?:[\w+-]|\\_)+\\?:)|(?<=www)(?=\.)", re.I
)


def escape(text: str) -> str:
    """One line that reads as `text` in a paragraph, a heading, a list item or a table cell."""
    text = _LINKED.sub("&#8203;", _SYNTAX.sub(r"\\\g<0>", printable(text)))
    text = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)  # It would start a list.
    return re.sub(r"^\s|\s$", lambda space: f"&#{ord(space[0])};", text)


def code(text: str) -> str:
    """A code span, which can be copied as it is. Not for a table cell."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text.strip("` ") != text or not text else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def table(table: Table, most_rows: int | None = None) -> str:
    """With its title, and without a final newline."""
    rules = [":--" if table.named and not at else "--:" for at in range(len(table.headers))]
    head, *body = (
        [escape(excerpt(cell, _CELL)) for cell in row] for row in [table.headers, *table.rows[:most_rows]]
    )
    remark = f" ({escape(table.remark)})" if table.remark else ""
    blocks = [f"**{escape(table.title)}**{remark}"] if table.title else []
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in [head, rules, *body]))
    if left := len(table.rows) - len(body):
        blocks.append(f"And {left:,} more, in the JSON and HTML reports.")
    return "\n\n".join(blocks)


def render(report: Data) -> str:
    one_file = len(report["provenance"]["inputs"]) == 1
    blocks = [
        f"### tokstat: {(code if one_file else escape)(tables.subject(report))}",
        f"{escape(tables.what(report))}: **{escape(tables.totals(report))}**",
        f"{escape(tables.how(report))}: **{tables.exactness(report)}**",
    ]
    if most := report["provenance"]["settings"]["max_samples"]:
        blocks.append(f"> **Partial:** at most {plural(most, 'record')} read.")
    if not report["complete"]:
        blocks.append("> **Incomplete:** part of the input is unread.")
    blocks += [f"> {escape(notice)}" for notice in report["notices"]]
    if report["total_samples"]:
        blocks += [table(tables.lengths(report)), table(tables.limits(report))]
        blocks.append("\n".join(f"- {escape(line)}" for line in tables.advice(report)))
        if report["preference"]:
            blocks.append("Limits and packing count the tokens of both sides of a pair.")
        more = [
            _shares("Distribution", "tokens", "samples", tables.bins(report)),
            _shares("Where the tokens go", "part", "tokens", tables.breakdown(report)),
            tables.packing(report),
            *tables.details(report),
        ]
        blocks += ["<details><summary>Distribution, breakdown, packing and more</summary>"]
        blocks += [*(table(one, _ROWS) for one in more), "</details>"]
    blocks.append("**Findings**" if report["findings"] else "No findings.")
    blocks.append("\n".join(map(_finding, report["findings"])))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _shares(title: str, name: str, unit: str, rows: list[tuple[str, int]]) -> Table:
    whole = sum(count for _, count in rows)
    cells = [[label, f"{count:,}", tables.percent(count, whole)] for label, count in rows]
    return Table(title, [name, unit, "share"], cells, named=True)


def _finding(finding: Data) -> str:
    name = finding["code"]
    title = escape(KINDS[name].title if name in KINDS else name)
    pieces = enumerate(finding["advice"].split("`"))
    advice = " ".join(code(piece) if at % 2 else escape(piece.strip()) for at, piece in pieces)
    lines = [
        f"- **{title}: {finding['count']:,}** ({escape(finding['severity'])}, {code(name)}). "
        + advice.replace("` .", "`.")
    ]
    for example in finding["examples"][:_EXAMPLES]:
        lines.append(f"  - {code('{file}:{line}'.format_map(example))} {escape(example['message'])}")
    return "\n".join(lines)
