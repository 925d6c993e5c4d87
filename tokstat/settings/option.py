"""How an option is declared, and how a value for it is checked."""

import inspect
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from enum import Enum
from numbers import Real
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, Self, Union, dataclass_transform, get_args, get_origin

from tokstat.errors import TokstatError
from tokstat.text import excerpt, suggest

StrPath = str | os.PathLike[str]
_NOUNS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    date: "a date",
    os.PathLike: "a path",
    Iterable: "records",
}


class Affects(Enum):
    """Which figures an option can change."""

    COUNTS = "The token counts. Provenance records it, and shards and a baseline must agree on it."
    REPORT = (
        "Only other figures, such as limits and costs. Provenance records it, and shards must agree on it."
    )
    HASH = "Counts, through the tokenizer, template or processor, which provenance records by content."
    NOTHING = "None."


class Option(NamedTuple):
    help: str
    affects: Affects
    metavar: str = ""
    """In a config file, a FILE, DIR or MODEL is relative to that file."""
    panel: str | None = None
    """Its heading in `--help`."""
    default: Any = None
    flag: str = ""
    """Without the dashes. Default: the name."""
    short: str = ""
    least: int | None = None
    most: int = 1 << 62
    python_only: bool = False
    danger: str = ""
    """What an untrusted config file could make tokstat do with it. Such an option is only a flag."""
    if_repeated: str = ""
    """Advice for someone who gives the flag twice, of which the last counts."""
    in_tokens: bool = False
    """It is a limit or a budget in tokens that decides a verdict or an output, so it needs a model."""

    # The rest is read from the attribute's name and annotation.
    name: str = ""
    annotation: Any = None
    types: tuple[Any, ...] = ()
    """The types that one value may have."""
    choices: tuple[str, ...] = ()
    many: bool = False
    keys: Any = None
    values: Any = None
    """The types of the keys and the values, if it takes a dict."""

    def checked(self, value: Any) -> Any:
        """The value as it is stored: a tuple if it can be several, and Python's numbers for numpy's."""
        if self.values and isinstance(value, Mapping):
            if self.keys is str and not all(isinstance(key, str) for key in value):
                raise TokstatError(f"{self.name} takes strings as keys, not {excerpt(repr(value))}.")
            if self.values is str and not all(isinstance(item, str) for item in value.values()):
                raise TokstatError(f"{self.name} takes a string for each key, not {excerpt(repr(value))}.")
            return dict(value)
        if not self.many:
            return self._checked_item(value)
        if Iterable in self.types and not isinstance(value, list | tuple | set):
            value = [value]  # A data frame is one value.
        several = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
        return tuple(map(self._checked_item, value if several else [value]))

    def _checked_item(self, value: Any) -> Any:
        if self.choices:
            if not (isinstance(value, str) and value in self.choices):
                raise self.refusal(f"one of {', '.join(self.choices)}", value)
            return value
        kind = next((kind for kind in self.types if _is_a(value, kind)), None)
        if kind is None:
            wanted = [_NOUNS.get(one) or f"a {one.__name__.removesuffix('Like')}" for one in self.types]
            wanted += ["a list"] * self.many + ["a dict"] * bool(self.values)
            raise TokstatError(f"{self.name} takes {' or '.join(wanted)}, not {excerpt(repr(value))}.")
        if kind in (int, float):
            value = int(value) if hasattr(value, "__index__") else float(value)
            if self.least is not None and not self.least <= value < self.most:  # NaN fails too.
                raise self.refusal(f"{_NOUNS[kind]} from {self.least} up", value)
        elif kind in (str, os.PathLike) and self.metavar in ("FILE", "DIR") and "\0" in str(value):
            raise self.refusal("a path", value)
        return value

    def refusal(self, wanted: str, value: Any) -> TokstatError:
        return TokstatError(f"--{self.flag} takes {wanted}, not {excerpt(repr(value))}.")


def _is_a(value: Any, kind: Any) -> bool:
    if kind is Any:
        return True
    if kind in (int, float):
        whole = hasattr(value, "__index__") and not getattr(value, "ndim", 0)
        return not isinstance(value, bool) and (whole or (kind is float and isinstance(value, Real)))
    return isinstance(value, kind)


def option(help: str, affects: Affects, metavar: str = "", panel: str | None = None, **more: Any) -> Any:
    """Declare an attribute of an `Options` class. `more` are the other fields of `Option`."""
    return Option(help, affects, metavar, panel, **more)


def _members(annotation: Any) -> list[Any]:
    union = get_origin(annotation) in (Union, UnionType)
    return [one for one in (get_args(annotation) if union else [annotation]) if one is not NoneType]


def completed(declared: Option, name: str, annotation: Any) -> Option:
    """The option with the fields that follow from its name and its annotation."""
    types, choices, many, keys, values = [], (), False, None, None
    for member in _members(annotation):
        origin, arguments = get_origin(member), get_args(member)
        if origin is Literal:
            choices = arguments
        elif origin is Mapping:
            keys, values = arguments
        elif origin is Sequence:
            many = True
            types += _members(arguments[0])
        else:
            types.append(member)
    empty: Any = () if many else {} if values else False if types == [bool] else None
    return declared._replace(
        name=name,
        annotation=annotation,
        flag=declared.flag or name.replace("_", "-"),
        default=empty if declared.default is None else declared.default,
        types=tuple(dict.fromkeys(get_origin(one) or one for one in types)),
        choices=choices,
        many=many,
        keys=keys,
        values=values,
    )


@dataclass_transform(kw_only_default=True)
class Options:
    """A set of options, each an annotated attribute. A subclass adds to those of its bases.

    It is made from keyword arguments, in which None means the default.
    """

    options: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        inherited = [base.options for base in reversed(cls.__bases__) if issubclass(base, Options)]
        cls.options = {name: one for options in inherited for name, one in options.items()}
        for name, annotation in inspect.get_annotations(cls).items():
            cls.options[name] = completed(vars(cls)[name], name, annotation)

    def __init__(self, **given: Any) -> None:
        for name in given:
            if name not in self.options:
                raise TokstatError(f"there is no option {name!r}.{suggest(name, self.options)}")
        self.given = {name: value for name, value in given.items() if value is not None}
        """The options that the caller set, as they came."""
        for name, one in self.options.items():
            setattr(self, name, one.checked(self.given[name]) if name in self.given else one.default)
        self._validate()

    def _validate(self) -> None:
        """Refuse what an option's type and range cannot, such as two that contradict each other."""

    def _refusal(self, name: str, wanted: str) -> TokstatError:
        return self.options[name].refusal(wanted, getattr(self, name))

    @property
    def token_flags(self) -> list[str]:
        """The flags that were given and are `in_tokens`."""
        given = [name for name in self.given if getattr(self, name) not in ((), {})]
        return [f"--{self.options[name].flag}" for name in given if self.options[name].in_tokens]

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.given | changes)

    @classmethod
    def taken_from(cls, other: "Options", **changes: Any) -> Self:
        """Copy the options that `other` was given and that this class has too."""
        return cls(**{name: value for name, value in other.given.items() if name in cls.options} | changes)

    @classmethod
    def parameters(cls) -> list[inspect.Parameter]:
        """The options as keyword arguments, for a signature."""
        keyword = inspect.Parameter.KEYWORD_ONLY
        return [
            inspect.Parameter(name, keyword, default=one.default, annotation=one.annotation)
            for name, one in cls.options.items()
        ]

    @classmethod
    def affecting(cls, *effects: Affects) -> Iterable[Option]:
        return [one for one in cls.options.values() if one.affects in effects]
