"""The parts of anything that tokstat prints for people. Their text is raw: each writer escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Phrase(NamedTuple):
    text: str
    tone: str = ""
    """Emphasis (strong, quiet), a judgement (good, info, warning, error), a literal (code, place, tag), or a
    label of tokens, for its colour."""


class Paragraph(NamedTuple):
    text: str | Sequence[Phrase]
    tone: str = ""

    @property
    def phrases(self) -> Sequence[Phrase]:
        return [Phrase(self.text, self.tone)] if isinstance(self.text, str) else self.text


class ShellCommand(NamedTuple):
    """Never wrapped, so that it can be pasted."""

    purpose: str
    """Empty if the command before it has said the same."""
    text: str


class TableBlock(NamedTuple):
    headers: list[str]
    """A column without a header belongs to the one before it."""
    rows: list[list[str]]
    named: bool = True
    """The first column holds names, not figures."""
    most_rows: int | None = None
    """Set if the data decides how many rows there are. A writer with less room may then show fewer."""
    spare: Sequence[str] = ()
    """The headers of the columns that a narrow screen may leave out, the least useful first."""

    def shortened(self, room: int) -> tuple[list[list[str]], str]:
        """The rows to show, and a sentence about the others."""
        shown = self.rows[: self.most_rows and min(self.most_rows, room)]
        more = len(self.rows) - len(shown)
        return shown, f"And {more:,} more, in the JSON." if more else ""


class Bar(NamedTuple):
    name: str
    amount: int
    colour: str = "series-0"
    """`label-` and a label of tokens, `series-0` to `series-5`, or `others`."""


class BarChart(NamedTuple):
    """Each bar is a share of their sum."""

    bars: list[Bar]
    unit: str = ""
    """What the amounts count. Without it, only the shares are printed."""


class KeyFigures(NamedTuple):
    figures: list[tuple[str, str, str]]
    """A value, the words that follow it, and a remark."""


class ListItem(NamedTuple):
    cells: list[Phrase]
    blocks: Sequence["Block"] = ()


class ItemList(NamedTuple):
    items: list[ListItem]
    headers: Sequence[str] = ()
    """If given, the cells line up in columns."""


class Title(NamedTuple):
    kind: str
    subject: str
    description: str
    blocks: Sequence["Block"] = ()


class Conclusion(NamedTuple):
    """The sentence to read if one reads nothing else."""

    text: str
    tone: str
    blocks: Sequence["Block"] = ()
    follows_limit: bool = False
    """It says what the limit loses, so a page replaces it while the reader tries another limit."""


class Section(NamedTuple):
    title: str
    blocks: Sequence["Block"]
    remark: str = ""
    minor: bool = False
    """Markdown folds it away."""
    alert: Phrase | None = None
    """A page links to the section from its top, with these words."""


class SideBySide(NamedTuple):
    """Sections that share the width if they fit."""

    sections: list[Section]
    minor: bool = False


class StackedBar(NamedTuple):
    bars: list[Bar]
    whole: int
    caption: str = ""
    legend: bool = False


class Disclosure(NamedTuple):
    """Hidden until the reader opens it."""

    summary: str
    blocks: Sequence["Block"]


class ScriptedChart(NamedTuple):
    name: str
    """Of a template in `assets`, which gets `values`, and of a script there, which gets `data`."""
    values: Mapping[str, Any]
    data: Any


PageOnly = StackedBar | Disclosure | ScriptedChart
"""These need a browser. The other writers leave them out."""
Block = (
    Paragraph | ShellCommand | TableBlock | BarChart | KeyFigures | ItemList
    | Title | Conclusion | Section | SideBySide | PageOnly
)  # fmt: skip


def paragraphs(*texts: str, tone: str = "") -> list[Block]:
    """One for each text that is not empty."""
    return [Paragraph(text, tone) for text in texts if text]


def pasted(purpose: str, lines: Iterable[str]) -> list[Block]:
    """Several lines to paste, under one purpose."""
    return [ShellCommand("" if at else purpose, line) for at, line in enumerate(lines)]


def located(file: str, line: int | str, message: str) -> ListItem:
    return ListItem([Phrase(f"{file}:{line}", "place"), Phrase(message)])
