"""JSON text to values: orjson where it is right, and the standard library where it is not."""

import gc
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from tokstat.arrays import lengths
from tokstat.charsets import is_plainly_utf8
from tokstat.errors import RecordError
from tokstat.sources.model import MAX_DEPTH, Batch, NotUnicode, OversizeRecord, Raw, size_text
from tokstat.text import excerpt

GAP = re.compile("[ \t\r\n\ufeff]*")
parse_at = json.JSONDecoder().raw_decode

_LONG_NUMBER = re.compile(rb"\d{19}")  # orjson turns integers beyond 64 bits into floats.
_WHOLE = re.compile(rb'\s*[\[{"][^\0-\x08\x0e-\x1f]*[\]}"]\s*')
_WINDOW = 1 << 17  # Stays in the processor's cache.
TOO_DEEP = f"the record is nested more than {MAX_DEPTH} levels deep"


def too_large(limit: int) -> RecordError:
    return OversizeRecord(f"the record is larger than {size_text(limit)}; raise --max-record-size to read it")


def bad_bytes(error: UnicodeDecodeError) -> RecordError:
    kind = RecordError if is_plainly_utf8(error.object) else NotUnicode
    return kind(
        f"the record is not valid text at byte {error.start + 1:,} (0x{error.object[error.start]:02x}); "
        "if the file is in a code page, name it with --encoding"
    )


def decode(block: bytes, pieces: list[bytes], gap: int, lines: Sequence[int], limit: int) -> Batch:
    """Decode the pieces of a block, which lie `gap` bytes apart in it. Blank pieces are not records."""
    sizes = lengths(pieces)
    ends = np.cumsum(sizes + gap)
    filled = (sizes > limit + 1) | ((sizes > 0) & ~np.fromiter(map(bytes.isspace, pieces), bool, len(pieces)))
    if not filled.all():
        kept = np.flatnonzero(filled).tolist()
        pieces, lines = [pieces[index] for index in kept], [lines[index] for index in kept]
        sizes, ends = sizes[filled], ends[filled]
    numbers = _long_numbers(block)
    odd = {*np.flatnonzero(sizes > limit).tolist(), *np.searchsorted(ends, numbers, "right").tolist()}
    quick = pieces.copy()
    for index in odd:
        quick[index] = b"null"
    values: list[Any] = []
    remaining = iter(quick)
    while len(values) < len(quick):
        try:
            values.extend(map(orjson.loads, remaining))
        except orjson.JSONDecodeError:
            odd.add(len(values))
            values.append(None)
    if too_deep(values):
        odd.update(index for index, value in enumerate(values) if too_deep([value]))

    if not odd:
        return Batch(values, list(lines), raw=Raw(records=pieces))

    batch = Batch()
    stored: list[bytes] = []
    done = 0
    for index in [*sorted(odd), len(pieces)]:
        batch.values += values[done:index]
        batch.lines += lines[done:index]
        stored += pieces[done:index]
        done = index + 1
        if index == len(pieces):
            break
        found = decode_carefully(pieces[index], limit)
        if len(found) > 1:
            message = f"{len(found):,} records with no separator between them"
            batch.notes.append((len(batch.values), "glued_records", message))
        line = lines[index]
        for number, (value, text) in enumerate(found):
            batch.values.append(value)
            batch.lines.append(line)
            line += text.count(b"\n", 0 if number else len(text) - len(text.lstrip()))
            stored.append(text.rstrip() if number + 1 < len(found) else text)
    batch.raw = Raw(records=stored)
    return batch


def _long_numbers(block: bytes) -> list[int]:
    """Where the block has long runs of digits."""
    text = np.frombuffer(block, np.uint8)
    numbers: list[int] = []
    for start in range(0, len(text), _WINDOW):
        # Any 19 digits in a row cover four aligned words of four, which are far cheaper to look for.
        window = text[start : min(start + _WINDOW + 12, len(text) // 4 * 4)]
        words = ((window - 48) < 10).view(np.uint32) == 0x01010101
        pairs = words[1:] & words[:-1]
        if (runs := pairs[2:] & pairs[:-2]).any():
            firsts = np.flatnonzero(np.diff(runs, prepend=False))[::2] * 4 + start
            numbers += [at for at in firsts.tolist() if _LONG_NUMBER.search(block, max(at - 3, 0), at + 19)]
    return numbers


def too_deep(values: list[Any]) -> bool:
    """Whether any of these JSON values is nested too deeply."""
    for _ in range(MAX_DEPTH):
        values = gc.get_referents(*values)  # The members of all the lists and objects, without a Python loop.
        if not values:
            return False
    return any(isinstance(value, dict | list) for value in values)


def decode_carefully(piece: bytes, limit: int) -> list[tuple[Any, bytes]]:
    """The records in one piece, each with its text: none if it is blank, several if they are glued."""
    if len(piece) - piece.endswith(b"\n") > limit:
        return [(too_large(limit), piece)]
    try:
        text = piece.decode()
    except UnicodeDecodeError as error:
        # A record in a code page is whole, and one that is cut off or overwritten is not.
        is_whole = _WHOLE.fullmatch(piece)
        return [(bad_bytes(error) if is_whole else RecordError(str(bad_bytes(error))), piece)]
    found: list[tuple[Any, str]] = []
    start, position = 0, skip_gap(text, 0)
    while position < len(text):
        value, end = _parse(text, position)
        position = skip_gap(text, end)
        if position < len(text) and not (text[end - 1] in "}]" and text.startswith(("{", "[{"), position)):
            value = RecordError(f"invalid JSON: more text follows the record: {excerpt(text[position:])!r}")
            position = len(text)
        found.append((value, text[start:position]))
        start = position
    return [(value, stored.encode()) for value, stored in found]


def skip_gap(text: str, position: int) -> int:
    match = GAP.match(text, position)
    return match.end() if match else position


def _parse(text: str, position: int) -> tuple[Any, int]:
    try:
        value, end = parse_at(text, position)
    except json.JSONDecodeError as error:
        return RecordError(_explain(error, position)), len(text)
    except RecursionError:
        return RecordError(TOO_DEEP), len(text)
    except ValueError:
        return RecordError("the record has an integer with more digits than Python reads"), len(text)
    return RecordError(TOO_DEEP) if too_deep([value]) else value, end


def _explain(error: json.JSONDecodeError, start: int) -> str:
    rest = error.doc[error.pos : error.pos + 200].strip()
    if not rest or error.msg.startswith("Unterminated string"):
        return "invalid JSON: the record is cut off, or holds a newline that should be written \\n"
    if rest.startswith("'"):
        return "invalid JSON: single quotes, as Python prints them; write the record with json.dumps"
    cause = error.msg.removesuffix(" at")
    where = f"at character {error.pos - start + 1:,} of the record"
    return f"invalid JSON: {cause[0].lower()}{cause[1:]} {where}: {excerpt(rest, 40)!r}"
