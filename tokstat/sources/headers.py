"""What CSV files and spreadsheets share: finding the header, and making a record of each row."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tokstat.errors import RecordError
from tokstat.sources.hints import RECORD_KEYS
from tokstat.sources.model import Damage
from tokstat.text import plural

SEARCHED_ROWS = 100
"""How many rows `find_header_row` needs to see."""


class HeaderRow(NamedTuple):
    """The better candidate is the greater."""

    known_columns: int
    width: int
    position: int


def known_names(fields: Sequence[str]) -> set[str]:
    return RECORD_KEYS | {field.lower() for field in fields}


def find_header_row(rows: list[list[str]], known: set[str], forced: bool) -> HeaderRow | None:
    """The header among the first rows that are not empty. `forced` says that they are surely a table."""
    if not rows:
        return None
    width, regular = Counter(map(len, reversed(rows))).most_common(1)[0]
    hits = [sum(cell.lower() in known for cell in cells) for cells in rows[:20]]
    starts_full = len(rows[0]) == width > 1 and all(rows[0][1:])
    for index, cells in enumerate(rows[:20]):
        # A title can be a column's name too, but then a fuller header follows it.
        is_title = sum(map(bool, cells)) == 1 and max(hits[index + 1 : index + 4], default=0) > 1
        # Under a full first row, a single known word is a value, unless the user named it.
        is_named = any(cell.lower() in known - RECORD_KEYS for cell in cells)
        is_value = hits[index] == 1 and index > 0 and starts_full and not is_named
        if (
            hits[index]
            and not is_title
            and not is_value
            and (hits[index] > 1 or len(cells) == width or index == 0)
        ):
            return HeaderRow(hits[index], len(cells), index)
    if forced or (width > 1 and regular > max(1, len(rows) * 0.6)):
        for index, cells in enumerate(rows[:20]):
            if len(cells) == width and sum(map(bool, cells)) >= min(2, width) and max(map(len, cells)) < 100:
                return HeaderRow(0, width, index)
    return None


def column_names(cells: Sequence[str], fields: Sequence[str]) -> tuple[str, ...]:
    """The keys of the records. A usual name is in lower case, and any other field as the user spelt it."""
    spellings = {name.lower(): name for name in (*fields, *RECORD_KEYS)}
    columns = tuple(spellings.get(name.lower(), name) for name in map(str.strip, cells))
    for name, count in Counter(columns).items():
        if count > 1 and name.lower() in spellings:
            raise Damage(f"the header has {count} columns named {name!r}", "Rename all but one.")
    return columns


class TableHeader:
    def __init__(self, names: Sequence[str], fields: Sequence[str]) -> None:
        self._header = [name.lower() for name in names]
        first = {name: index for index, name in reversed([*enumerate(names)]) if name}
        self._keys = [(name, index) for index, name in enumerate(names) if first.get(name) == index]
        self._unnamed = [index for index, name in enumerate(names) if first.get(name) != index]
        self._last_needed = max(
            (index for name, index in self._keys if name in RECORD_KEYS or name in fields), default=0
        )

    def record(self, cells: list[str]) -> dict[str, str] | None:
        """None for an empty row, and for the header, which files joined with `cat` repeat."""
        header = self._header
        if not any(map(str.strip, cells)) or (
            cells[0].strip().lower() == header[0] and [cell.strip().lower() for cell in cells] == header
        ):
            return None
        if len(cells) <= self._last_needed or any(map(str.strip, cells[len(header) :])):
            raise RecordError(
                f"the row has {plural(len(cells), 'cell')} and the header {len(header)}; "
                "quote cells that hold a delimiter or a newline, or check --delimiter"
            )
        cells += [""] * (len(header) - len(cells))
        record = {name: cells[index] for name, index in self._keys}
        for index in self._unnamed:
            # pandas numbers the rows in a first column without a name.
            if cells[index].strip() and (index or not cells[index].isdigit()):
                record[f"column {index + 1}"] = cells[index]
        return record
