"""Tell from its first bytes how a file holds its records."""

import re
from dataclasses import dataclass, replace
from typing import Any

from tokstat.charsets import is_plainly_utf8
from tokstat.sources import hints
from tokstat.sources.decode import skip_gap
from tokstat.sources.delimited import find_header
from tokstat.sources.model import MIB, Damage, FileLayout, Input, ReadOptions, not_unicode
from tokstat.sources.sketch import sketch
from tokstat.sources.storage import CHUNK
from tokstat.sources.stream import Stream, as_utf8, open_stream
from tokstat.text import excerpt

_LONG_HEAD = 8 * MIB
_JSONL = FileLayout("jsonl")
_EXPORT = "tokstat reads JSONL, JSON, CSV, TSV, Excel, Parquet, Arrow and WebDataset."
_NOT_DATA = [
    (
        rb"version https://(git-lfs|hawser)\.github\.com/spec/",
        "this is a Git LFS pointer, not the data",
        "Fetch the data with `git lfs pull`.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|!--|\?xml)",
        "this is an HTML or XML page, probably an error from a download",
        "Download the raw file, logged in if it is private.",
    ),
    (
        rb"\xd0\xcf\x11\xe0",
        "this is an .xls workbook, or one that has a password",
        "Save it as .xlsx without a password, or as CSV.",
    ),
]


@dataclass
class Opened:
    stream: Stream
    layout: FileLayout
    compression: list[str]

    @property
    def plain(self) -> bool:
        """Whether the stored bytes are the ones to parse."""
        return not self.compression and not self.layout.encoding

    @property
    def container(self) -> str:
        kind = "tsv" if self.layout.delimiter == "\t" else self.layout.kind
        return ", ".join(filter(None, (kind, self.layout.encoding, *self.compression)))


def open_input(source: Input, options: ReadOptions) -> Opened:
    stream, compression = open_stream(source)
    magic = stream.peek(8)
    if re.match(rb"PAR1[^ -~]", magic):
        return Opened(stream, FileLayout("parquet"), compression)
    if magic.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
        return Opened(stream, FileLayout("arrow", arrow_file=magic.startswith(b"A")), compression)
    if magic.startswith(b"PK\x03\x04"):
        return Opened(stream, FileLayout("excel"), compression)
    if re.match(rb"(?s).{257}ustar(\x0000|  \0)", stream.peek(265)):
        return Opened(stream, FileLayout("webdataset", is_unicode=bool(options.encoding)), compression)
    looks_like_utf8 = is_plainly_utf8(stream.peek(CHUNK))
    stream, encoding = as_utf8(stream, options.encoding)
    if encoding and looks_like_utf8 and not encoding.startswith("utf"):
        fix = "--encoding applies to every input, so save the others as UTF-8 and leave it out."
        raise Damage(f"the text is UTF-8, which reading it as {encoding} would garble", fix)
    options = replace(options, for_trainer=options.for_trainer and ".jsonl" in source.name.lower())
    try:
        layout = _document_layout(stream) if source.is_document else _text_layout(stream, options)
    except Damage:
        if len(stream.peek(CHUNK)) < CHUNK:
            stream.raise_damage(0)
        raise
    is_unicode = bool(encoding or options.encoding) or looks_like_utf8
    try:
        layout.header.decode()
    except UnicodeDecodeError as error:
        line = layout.header.count(layout.newline, 0, error.start) + 1
        if is_unicode:
            raise Damage("the header is not valid text", "Repair it, or check --encoding.") from None
        raise not_unicode(source.name, line, layout.kind) from None
    return Opened(stream, replace(layout, encoding=encoding, is_unicode=is_unicode), compression)


def _document_layout(stream: Stream) -> FileLayout:
    pattern, cause, fix = _NOT_DATA[0]
    if re.match(pattern, head := stream.peek(CHUNK)):
        raise Damage(cause, fix)
    if b"\0" in head:
        raise Damage("this is a binary file, or text in an unknown --encoding", _EXPORT)
    return FileLayout("document")


def _text_layout(stream: Stream, options: ReadOptions) -> FileLayout:
    for size in (CHUNK, _LONG_HEAD):
        data = stream.peek(size)
        for pattern, cause, fix in _NOT_DATA:
            if re.match(pattern, data):
                raise Damage(cause, fix)
        head = _Head(data, len(data) < size, options)
        layout = head.layout(last_look=head.is_all or size == _LONG_HEAD)
        if layout:
            return layout
    if b"\0" in data[:CHUNK] or head.text.count("\ufffd", 0, CHUNK) > min(len(data), CHUNK) // 4:
        raise Damage("this is a binary file, or text in an unknown --encoding", _EXPORT)
    cause = "this text is neither JSON nor a table with a header"
    table = "For a table, name its columns with --field and pass --delimiter."
    raise Damage(cause, f"{_EXPORT} {table} To read each .txt file as a document, name their folder.")


class _Head:
    """The start of a text file."""

    def __init__(self, data: bytes, is_all: bool, options: ReadOptions) -> None:
        self.data, self.is_all, self.options = data, is_all, options
        text = data.decode(errors="replace")
        self.text = text[skip_gap(text, 0) :]
        lines = (line.lstrip("\ufeff").rstrip() for line in self.text.split("\n", 2000)[:2000])
        self.lines = [line for line in lines if line][:200]

    def layout(self, last_look: bool) -> FileLayout | None:
        """None if it takes a longer head to tell or, at the last look, if this is no dataset."""
        if not self.text:
            if self.is_all:
                raise Damage("the file is empty", "Check the step that wrote it.")
            return _JSONL if last_look else None
        if self._is_session_log():  # A log that was saved as one list is a record as it is.
            return FileLayout("json objects" if self.text[0] == "[" else "session log")
        if re.match(r"""\{|\[\s*([\[\]{"'\d-]|null|true|false|$)""", self.text):
            return self._json(last_look)
        if self._has_record_lines():
            return _JSONL
        table = find_header(self.data, self.is_all, self.options)
        if table and (b"\0" not in self.data[:1024] or hints.RECORD_KEYS.intersection(table.columns)):
            return table
        if {"[", "{"}.intersection(self.lines[1:5]):
            raise Damage(
                f"the JSON has text in front of it ({excerpt(self.lines[0])!r})", "Remove that text."
            )
        return _JSONL if last_look and any(line.startswith(('{"', '[{"')) for line in self.lines) else None

    def _is_session_log(self) -> bool:
        """A user who names a key of the events wants them as records."""
        if "message" in self.options.fields or not re.search(
            '"(parentUuid|sessionId|leafUuid|messageId)"', self.text
        ):
            return False
        if self.text[0] == "[":
            return hints.is_session(sketch(self.text)[0])
        return any(hints.is_event(sketch(line, levels=1)[0]) for line in self.lines[:20] if line[0] == "{")

    def _json(self, last_look: bool) -> FileLayout | None:
        fields = self.options.fields
        value, end = sketch(self.text)
        if self.options.records_key and isinstance(value, dict):
            named = self.options.records_key
            path = (named,) if named in value else tuple(named.split("."))
            # The flag is for the wrappers among the inputs: a plain file of records is still one.
            if path[0] in value or not hints.is_record(value, fields):
                return FileLayout("json wrapper", path=path)
        if end is not None and (following := skip_gap(self.text, end)) < len(self.text):
            return self._several(value, "\n" in self.text[:end], self.text[following])
        if end is None and self._has_record_lines():
            return _JSONL
        if not last_look and not (end is None and hints.holds_records(value, fields) and self._is_long()):
            return None
        if isinstance(value, list):
            if not hints.is_conversation(value) and (end is not None or not self._looks_like_lines()):
                return FileLayout("json array")
        elif (key := self._wrapper_key(value, whole=end is not None)) is not None:
            return FileLayout("json wrapper", path=(key,))
        return _JSONL if self._looks_like_lines() or len(self.lines) == 1 else FileLayout("json objects")

    def _is_long(self) -> bool:
        return len(self.lines) > 20 or self.text.count("}") > 20

    def _several(self, first: Any, indented: bool, following: str) -> FileLayout:
        if isinstance(first, list) and not hints.is_conversation(first):
            if indented or (following == "[" and hints.holds_records(first, self.options.fields)):
                return FileLayout("json array")
            if len(self.lines) == 1 or (not first and following == "[" and self._second_holds_records()):
                return FileLayout("json array")
        commas = following == "," and sum(line.endswith(",") for line in self.lines) * 2 >= len(self.lines)
        if self._has_record_lines() and not indented and not commas:
            return _JSONL
        return FileLayout("json objects") if indented or commas or self._is_indented() else _JSONL

    def _second_holds_records(self) -> bool:
        return hints.holds_records(sketch(self.text, self.text.index("]") + 1)[0], self.options.fields)

    def _is_indented(self) -> bool:
        return sum(line[0] in " \t" and line.lstrip()[0] == '"' for line in self.lines) * 3 > len(self.lines)

    def _wrapper_key(self, value: dict[str, Any], whole: bool) -> str | None:
        if not whole and self._looks_like_lines():
            return None
        if self.options.for_trainer and len(self.lines) == 1 and hints.WRAPPER_KEYS.isdisjoint(value):
            return None
        return hints.wrapper_key(value, self.options.fields)

    def _looks_like_lines(self) -> bool:
        """Whether the second line starts afresh, and so does not continue the first."""
        if len(self.lines) < 2 or self.lines[1][0] not in "{[":
            return False
        first = self.lines[0]
        return not first.endswith(("[", ",", ":")) or (
            first[0] == "{" and not self._continues() and not first.endswith("[")
        )

    def _continues(self) -> bool:
        return any(line.endswith(",") or line.lstrip()[0] in ",]}" for line in self.lines[1:])

    def _has_record_lines(self) -> bool:
        """Whether whole records stand on lines of their own, where one JSON value could not have them."""
        if self.lines[:1] == ["["] and self._continues():
            return False
        free = joined = 0
        for index, line in enumerate(self.lines[1:], 1):
            if line.endswith((",", "{", "[")) or line[0] == ",":
                joined += 1
            elif line.startswith(("{", "[{")) and sketch(line, levels=0)[1] is not None:
                after = self.lines[index + 1].lstrip()[0] if index + 1 < len(self.lines) else ""
                before = self.lines[index - 1][-1]
                free += before not in "[,:" or after not in ",]}" or (not after and self._is_broken_pair())
        return free > joined / 2

    def _is_broken_pair(self) -> bool:
        """Whether these are two lines of which the first is a broken record, and not the start of a list."""
        if len(self.lines) != 2:
            return False
        first, fields = sketch(self.lines[0])[0], self.options.fields
        if isinstance(first, dict):
            return hints.is_record(first, fields) or not any(isinstance(v, list) for v in first.values())
        return hints.is_conversation(first)
