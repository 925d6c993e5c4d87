"""Blocks as GitHub-flavoured Markdown, short enough for a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from textwrap import indent

from tokstat.report import blocks as b
from tokstat.report.spelling import percent
from tokstat.text import excerpt, printable

_MOST_ROWS, _LONGEST_CELL, _LONGEST_COMMAND = 30, 300, 1000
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


def render(blocks: Iterable[b.Block]) -> str:
    parts: list[str] = []
    for minor, run in groupby(blocks, lambda block: getattr(block, "minor", False)):
        own = [*_parts(run)]
        parts += ["<details><summary>More figures</summary>", *own, "</details>"] if minor else own
    return "\n\n".join(parts) + "\n"


def _parts(blocks: Iterable[b.Block], in_list: bool = False) -> Iterator[str]:
    """The pieces of text that go between empty lines."""
    for block in blocks:
        match block:
            case b.Paragraph(str(text), "warning" | "error"):
                yield f"> {escape(text)}"
            case b.Paragraph():  # A space needs its escape only at an end of the line.
                yield re.sub("(?<=.)&#32;(?=.)", " ", "".join(map(_phrase, block.phrases)))
            # A shell's glob can make a command of thousands of paths, which a comment cannot hold many times.
            case b.ShellCommand(purpose, text) if in_list and len(text) > _LONGEST_COMMAND:
                yield f"{escape(purpose)} (too long for a comment: see the HTML report)".lstrip()
            case b.ShellCommand(purpose, text):
                fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
                yield from _parts(b.paragraphs(purpose and f"{purpose}:"))
                yield f"{fence}sh\n{printable(text)}\n{fence}"
            case b.KeyFigures(figures):
                yield ", ".join(_titled(f"{value} {name}", remark) for value, name, remark in figures)
            case b.TableBlock(headers, _, named):
                rows, more = block.shortened(_MOST_ROWS)
                names = [headers[0], *filter(None, headers[1:])]
                yield _table(names, [_cells(headers, row) for row in rows], int(named))
                yield from _parts(b.paragraphs(more))
            case b.BarChart(bars, unit):
                whole = sum(bar.amount for bar in bars)
                rows = [[name, f"{amount:,}", percent(amount, whole)] for name, amount, _ in bars]
                yield from _parts([b.TableBlock(["", unit, "share"], rows)])
            case b.ItemList(items, headers) if headers:
                yield _table(headers, [[*map(_phrase, item.cells)] for item in items], len(headers))
                yield from _parts(
                    b.ItemList([one._replace(cells=one.cells[:-1])]) for one in items if one.blocks
                )
            case b.ItemList(items) if items:
                yield "\n".join(map(_item, items))
            case b.Title(kind, subject, description, inner):
                yield from (f"### tokstat {kind}: {code(subject)}", escape(description), *_parts(inner))
            case b.Conclusion(text, _, inner):
                yield from (_titled(text), *_parts(inner))
            case b.Section(title, inner, remark):
                yield from (_titled(title, remark), *_parts(inner))
            case b.SideBySide(sections):
                yield from _parts(sections)


def _phrase(phrase: b.Phrase) -> str:
    text, tone = phrase
    if tone in ("code", "place", "tag"):
        return code(text)
    return f"**{escape(text)}**" if tone in ("strong", "warning", "error") else escape(text)


def _titled(title: str, remark: str = "") -> str:
    return f"**{escape(title)}**" + (f" ({escape(remark)})" if remark else "")


def _item(item: b.ListItem) -> str:
    text = "\n\n".join([" ".join(map(_phrase, item.cells)), *_parts(item.blocks, in_list=True)])
    return "- " + indent(text, "  ").lstrip(" ")


def _cells(headers: Sequence[str], row: list[str]) -> list[str]:
    """A cell without a header joins the one before it, in brackets."""
    cells = row[:1]
    for header, cell in zip(headers[1:], row[1:], strict=True):
        if header:
            cells.append(cell)
        elif cell:
            cells[-1] += f" ({cell})"
    return [escape(excerpt(cell, _LONGEST_CELL)) for cell in cells]


def _table(headers: Sequence[str], rows: list[list[str]], left: int) -> str:
    """The rows are escaped already. The first `left` columns are aligned left."""
    rules = [":--" if at < left else "--:" for at in range(len(headers))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [[*map(escape, headers)], rules, *rows])
