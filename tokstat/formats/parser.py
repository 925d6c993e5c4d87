"""Builds the function that turns each record of a run into a sample."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.formats import catalog
from tokstat.formats.catalog import Shape
from tokstat.formats.detect import BY_NAME, Detector
from tokstat.formats.fields import OPTIONAL, check_fields, named_columns, optional_fields, read_fields
from tokstat.formats.values import Record, fold, keys_of, kind_of, loose_json
from tokstat.registry import Registry
from tokstat.samples import Sample

Parser = Callable[[Any], Sample]
FormatPlugin = Callable[[Any], Conversation | None]
"""Takes a decoded record and returns None if it has another shape. RecordError rejects the record."""

_BUILTIN = (*BY_NAME, "kto")
FORMATS: Registry[FormatPlugin] = Registry("format", "tokstat.formats", dict.fromkeys(_BUILTIN, ""))
"""It lists the built-in names too, for its message about an unknown one."""


class UnknownShape(RecordError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}. Say where the text is with "
            "--field messages=PATH, --field prompt=PATH --field response=PATH, or --field text=PATH"
        )
        self.cause = cause
        """The message without its advice, which holds only for the training data."""

    def __reduce__(self) -> tuple[Any, ...]:
        return UnknownShape, (self.cause,)


def make_parser(format: str | None = None, fields: Mapping[str, str] | None = None) -> Parser:
    """The parser raises only RecordError and never changes a record, but may share its lists with it."""
    return RecordParser(format, dict(fields or {})).parse


@lru_cache(maxsize=8)
def cached_parser(format: str | None, fields: tuple[tuple[str, str], ...]) -> "RecordParser":
    return RecordParser(format, dict(fields))


class RecordParser:
    def __init__(self, format: str | None, fields: dict[str, str]) -> None:
        check_fields(fields)
        self._format, self._fields = format, fields
        self._detector = Detector(named_columns(fields))
        self._shape = BY_NAME.get(format or "")
        self._read: Callable[[Any], Sample | None]
        if fields.keys() - OPTIONAL:
            if format not in (None, "fields"):
                raise TokstatError(
                    "--format and --field both say where the conversation is: give one of them."
                )
            self._shape, self._read = _fields_shape(fields), self._by_fields
        elif format == "fields":
            raise TokstatError("--format fields needs a --field, as in --field messages=data.turns.")
        elif format is None:
            self._read = self._detected
        elif format in _BUILTIN:
            self._read = self._forced
        elif fields and format in FORMATS.plugins():
            raise TokstatError(f"the format {format!r} comes from a plugin, which --field does not apply to.")
        else:
            self._read = partial(_from_plugin, format, FORMATS.load(format))
        self._read_dict = self._read if format or fields else self._detector.detect

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordParser, (self._format, self._fields)

    def parse(self, stored: Any) -> Sample:
        try:
            return (self._read_dict(stored) if type(stored) is dict else self._read(stored)) or self._unfit(
                stored
            )
        except RecordError:
            raise
        except RecursionError:
            raise RecordError("the record is nested too deeply") from None
        except Exception as error:  # Plugins, and the objects of an in-memory dataset, can raise anything.
            raise RecordError(f"the record cannot be read: {describe(error)}") from error

    def columns_read(self, stored: Mapping[Any, Any]) -> tuple[set[str], set[str]]:
        return self._detector.columns_read(self._columns(stored), self._shape)

    def _columns(self, stored: Any) -> Record:
        if type(stored) is list:
            record = {"messages": stored}
        elif isinstance(stored, Mapping):
            record = fold(stored)
        elif not isinstance(stored, str) and isinstance(turns := loose_json(stored), list):
            record = {"messages": turns}
        else:
            raise RecordError(f"the record is {kind_of(stored)}, not an object or a list of messages")
        return record | optional_fields(stored, self._fields) if self._fields else record

    def _detected(self, stored: Any) -> Sample | None:
        try:
            return self._detector.detect(self._columns(stored))
        except RecordError:  # Not a list of messages, but it may be a plugin's list or string.
            if isinstance(stored, Mapping) or (sample := _by_plugin(stored)) is None:
                raise
            return sample

    def _forced(self, stored: Any) -> Sample | None:
        name = str(self._format)
        return _named(name, self._detector.read_as(name, self._columns(stored)))

    def _by_fields(self, stored: Any) -> Sample:
        record = self._columns(stored)
        layout = self._detector.plan(tuple(record)).layout
        sample = read_fields(stored, record, layout, self._fields)
        if self._shape is not None and isinstance(stored, Mapping):
            self._detector.check(sample, record, self._shape, layout, "")
        return sample

    def _unfit(self, stored: Any) -> Sample:
        sketch = f"has {keys_of(stored)}" if isinstance(stored, Mapping) else f"is {kind_of(stored)}"
        if self._format is not None:
            raise RecordError(f"the record does not fit --format {self._format}; it {sketch}")
        if (sample := _by_plugin(stored)) is None:
            raise UnknownShape(f"no known shape fits: the record {sketch}")
        return sample


def _fields_shape(fields: Mapping[str, str]) -> Shape:
    """What a record that is read by --field has taken from it, apart from the paths."""
    if "text" in fields:
        return catalog.TEXT._replace(keys=())
    has_prompt = "messages" in fields or "prompt" in fields
    return catalog.TEXT._replace(keys=(), takes=catalog.EXTRAS if has_prompt else catalog.CONTEXT)


def _by_plugin(stored: Any) -> Sample | None:
    for name in FORMATS.plugins():
        if name not in _BUILTIN and (sample := _from_plugin(name, FORMATS.load(name), stored)):
            return sample
    return None


def _from_plugin(name: str, read: FormatPlugin, stored: Any) -> Sample | None:
    if (conversation := read(stored)) is not None and not isinstance(conversation, Conversation):
        raise RecordError(f"what the format {name!r} returned is {kind_of(conversation)}, not a Conversation")
    return _named(name, conversation)


def _named(name: str, sample: Sample | None) -> Sample | None:
    for side in sample.sides if sample else ():
        side.shape = name
    return sample
