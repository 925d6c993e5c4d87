"""Following a record's strings through a template.

A string is known by its identity: `codes` maps the `id` of each string that came from the record to its
segment code. So copying, comparing and searching cost nothing extra, and only the operations that make a
new string come here, to give it the origin of what it was made from.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from jinja2 import Undefined
from markupsafe import Markup

from tokstat.render.jinja.tojson import Remembered, at_any_depth, escaped, write_json, writer
from tokstat.segments import EMPTY, LABEL, LABEL_BITS, UNATTRIBUTED
from tokstat.text import find

DEFINITION = LABEL["tool_definitions"]
_PRINTABLE = (int, float, bool, type(None), list, dict, tuple, Undefined)

Parts = TypeVar("Parts", bound=list[Any] | tuple[Any, ...])
CodeRun = tuple[int, int]
"""A number of characters and their code, which is 0 for the template's own text."""


class Copy(str):
    """A string with an identity of its own. Python shares short strings between all their uses."""

    __slots__ = ()


class Mixed(str):
    """A string with several origins. The sandbox hides attributes that start with an underscore."""

    __slots__ = ("_runs",)
    _runs: Sequence[CodeRun]


class Origins:
    """The state of one render."""

    def __init__(self, remember: bool) -> None:
        """With `remember`, a tool's JSON is written once for all the records that define it."""
        self.codes: dict[int, Any] = {}
        self.objects: dict[int, int] = {}
        """The codes of tool definitions and of calls' arguments, by `id`."""
        self.has_mixed = False
        self._alive: list[Any] = []  # An id is only unique while its object lives.
        self._loop_code = 0
        self._tool_json = Remembered() if remember else None

    def reset(self) -> None:
        self.codes.clear()
        self.objects.clear()
        self._alive.clear()
        self.has_mixed, self._loop_code = False, 0

    def mark(self, text: str, code: int) -> str:
        """Give a newly made string a code."""
        if len(text) < 2 and type(text) is str:
            text = Copy(text)
        self.codes[id(text)] = code & ~EMPTY if text else code | EMPTY
        self._alive.append(text)
        return text

    def mark_runs(self, text: str, runs: Sequence[CodeRun]) -> str:
        if len(runs) == 1 or not runs:
            return self.mark(text, runs[0][1]) if runs and runs[0][1] else text
        if type(text) is Markup:  # It has to stay one, and cannot hold runs.
            codes = {code for length, code in runs if code and length}
            return (
                self.mark(text, min(codes) if len(codes) == 1 else _unattributed(max(codes)))
                if codes
                else text
            )
        mixed = Mixed(text)
        mixed._runs, self.has_mixed = runs, True
        return mixed

    def _runs(self, text: str) -> Sequence[CodeRun] | None:
        if type(text) is Mixed:
            return text._runs
        code = self.codes.get(id(text))
        return None if code is None else ((len(text), code),)

    def part(self, source: str, result: str, start: int) -> str:
        """`result` is the part of `source` from `start` on."""
        if type(source) is not Mixed:
            code = self.codes.get(id(source))
            return result if code is None or result is source else self.mark(result, code)
        runs, at, end = [], 0, start + len(result)
        for length, code in source._runs:
            stop = at + length
            if at < end and stop > start:
                runs.append(((stop if stop < end else end) - (at if at > start else start), code))
            at = stop
        return self.mark_runs(result, runs)

    def separate(self, pieces: list[str]) -> list[str]:
        """The same text, in pieces that have one origin each."""
        result = []
        for piece in pieces:
            if type(piece) is Mixed:
                at = 0
                for length, code in piece._runs:
                    text = piece[at : (at := at + length)]
                    result.append(self.mark(text, code) if code else text)
            elif type(piece) is Markup and id(piece) in self.codes:
                result.append(self.mark(Copy(piece), self.codes[id(piece)]))
            else:
                result.append(piece)
        return result

    # What a compiled template calls.

    def text(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if not isinstance(value, _PRINTABLE):
            raise TypeError("only the sandbox prints other objects")
        return self._spelt(str(value), value, lambda item: [repr(item)])

    def join(self, pieces: Sequence[str]) -> str:
        runs: list[CodeRun] = []
        text, last, code_of = "".join(pieces), -1, self.codes.get
        for piece in pieces:
            if type(piece) is Mixed:
                runs += piece._runs
                last = -1
            elif (code := code_of(id(piece), self._loop_code)) == last:
                runs[-1] = (runs[-1][0] + len(piece), code)
            elif piece or code:
                runs.append((len(piece), last := code))
        return self.mark_runs(text if len(pieces) > 1 else Copy(text), runs)

    def block(self, pieces: list[str]) -> str:
        """The value of a macro or of a `set` block."""
        if len(pieces) == 1 and type(pieces[0]) is not Markup:
            return pieces[0]
        return "".join(pieces) if self._loop_code else self.join(pieces)

    def add(self, *terms: Any) -> Any:
        if isinstance(terms[0], str) and Markup not in map(type, terms):
            return self.join(terms)
        result = terms[0]
        for term in terms[1:]:
            result = result + term
        # Markup escapes whatever is added to it.
        return self._found_in(result, terms, lambda text: [text, str(Markup.escape(text))])

    def strip(self, text: str, characters: str | None = None) -> str:
        result = text.strip(characters)
        if result is text:
            return text
        return self.part(text, result, len(text) - len(text.lstrip(characters)) if type(text) is Mixed else 0)

    def lstrip(self, text: str, characters: str | None = None) -> str:
        result = text.lstrip(characters)
        return text if result is text else self.part(text, result, len(text) - len(result))

    def rstrip(self, text: str, characters: str | None = None) -> str:
        result = text.rstrip(characters)
        return text if result is text else self.part(text, result, 0)

    def split(self, text: str, separator: str | None = None, most: int = -1) -> list[str]:
        if separator is None or type(text) is Markup:
            return self._parts_of(text, text.split(separator, most))
        "".split(separator, most)  # Raises for arguments that the loop would let pass.
        parts, at = [], 0
        while most and (found := find(text, separator, at)) >= 0:
            parts.append(self.part(text, text[at:found], at))
            at, most = found + len(separator), most - 1
        return [*parts, self.part(text, text[at:], at) if at else text]

    def slice(self, value: Any, start: Any, stop: Any, step: Any) -> Any:
        result = value[start:stop:step]
        if isinstance(value, str):
            return self.part(value, result, slice(start, stop).indices(len(value))[0] if step is None else 0)
        return result

    def tojson(
        self,
        x: Any,
        ensure_ascii: Any = False,
        indent: Any = None,
        separators: Any = None,
        sort_keys: Any = False,
    ) -> str:
        write = write_json
        if ensure_ascii or sort_keys or indent is not None or separators is not None:
            write = writer(bool(ensure_ascii), indent, separators and tuple(separators), bool(sort_keys))
        code = self.objects.get(id(x))
        if code is None:
            return self._spelt(write(x), x, lambda item: at_any_depth(write(item), indent))
        if code & LABEL_BITS != DEFINITION or self._tool_json is None:
            return self.mark(write(x), code)
        text = self._tool_json.write(write, x)
        return self.mark(Copy(text) if id(text) in self.codes else text, code)

    def json_pieces(self, value: Any) -> tuple[str, ...]:
        """`value | tojson` where it is printed. A string's quotes are the template's."""
        if (code := self.codes.get(id(value))) and value and not self._loop_code:
            return '"', self.mark(escaped(value), code), '"'
        return (self.tojson(value),)

    def apply(self, function: Callable[..., Any], value: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Any other filter, method or operator on `value`."""
        result = function(value, *args, **kwargs)
        if not isinstance(result, str):
            is_split = isinstance(value, str) and isinstance(result, list | tuple)
            return self._parts_of(value, result) if is_split else result
        if result is value:
            return result
        if type(result) is Markup:
            self.has_mixed = True
        runs = self._runs(value) if isinstance(value, str) else None
        if runs is None and isinstance(value, str) and not (args or kwargs):
            return result
        if runs is None or (args and any(self.sources(args))):
            return self._found_in(result, (value, args, kwargs), lambda item: [item])
        if len(runs) == 1:
            return self.mark(result if type(result) is Markup else Copy(result), runs[0][1])
        ends = [*accumulate(length for length, _ in runs)]
        each = [
            function(value[end - run[0] : end], *args, **kwargs) for end, run in zip(ends, runs, strict=True)
        ]
        if "".join(each) == result:
            return self.mark_runs(result, [(len(text), run[1]) for text, run in zip(each, runs, strict=True)])
        return self._found_in(result, value, lambda item: [item, item.strip()])

    def watch(self, items: list[Any], subject: Any, out: list[str]) -> Iterable[Any]:
        """A loop's items. What a loop over tools, or over a call's arguments, writes belongs to them."""
        whole = self.objects.get(id(subject))
        over_tools = items and self.objects.get(id(items[0]), 0) & LABEL_BITS == DEFINITION
        return self._claim(items, whole, out) if (whole or over_tools) and not self._loop_code else items

    def _claim(self, items: list[Any], whole: int | None, out: list[str]) -> Iterator[Any]:
        for item in items:
            start = len(out)
            self._loop_code = code = whole or self.objects.get(id(item), DEFINITION)
            yield item
            self._loop_code = 0
            if len(out) > start:
                out[start:] = [self.mark(Copy("".join(out[start:])), code)]

    def leave_loop(self) -> None:
        self._loop_code = 0

    # Finding the inputs in a result.

    def _parts_of(self, text: str, parts: Parts) -> Parts:
        if self._runs(text) is None or not all(isinstance(part, str) for part in parts):
            return parts
        result, at = [], 0
        for part in parts:
            at = max(text.find(part, at), at)
            result.append(self.part(text, part if type(part) is Markup else Copy(part), at))
            at += len(part)
        return type(parts)(result)

    def sources(self, value: Any) -> Iterator[tuple[Any, int]]:
        """The strings and objects inside `value` that came from the record."""
        if isinstance(value, str):
            at = 0
            for length, code in self._runs(value) or ():
                if code and length:
                    yield value[at : at + length], code
                at += length
        elif id(value) in self.objects:
            yield value, self.objects[id(value)]
        elif isinstance(value, (dict, list, tuple)):
            for item in value.values() if isinstance(value, dict) else value:
                yield from self.sources(item)

    def _spelt(self, text: str, value: Any, spell: Callable[[Any], list[str]]) -> str:
        """`text` is `value` as JSON or as Python. The quotes around a string are the template's."""
        if self._loop_code or not isinstance(value, (str, dict, list, tuple)):
            return text
        return self._found_in(
            text,
            value,
            lambda item: [form[1:-1] for form in spell(item)] if isinstance(item, str) else spell(item),
        )

    def _found_in(self, result: str, inputs: Any, spell: Callable[[Any], list[str]]) -> str:
        sources = [*self.sources(inputs)] if isinstance(result, str) else None
        if not sources:
            return result
        runs = locate(result, [(spell(item), code) for item, code in sources])
        self.has_mixed = True
        return self.mark_runs(result if type(result) is Markup else Copy(result), runs)


def locate(text: str, sources: Iterable[tuple[list[Any], int]]) -> list[CodeRun]:
    """The runs of a text that holds these sources in order, each in one of its spellings.

    Where one is missing, the text between its neighbours is unattributed.
    """
    runs, at, lost = [], 0, 0
    for spellings, code in sources:
        places = ((text.find(form, at), form) for form in spellings if isinstance(form, str))
        start, form = next((place for place in places if place[0] >= 0), (-1, ""))
        if start < 0:
            lost = lost or _unattributed(code)
            continue
        if start > at:
            runs.append((start - at, lost))
        runs.append((len(form), code))
        at, lost = start + len(form), 0
    return [*runs, (len(text) - at, lost)] if at < len(text) else runs


def _unattributed(code: int) -> int:
    return code & ~LABEL_BITS & ~EMPTY | UNATTRIBUTED
