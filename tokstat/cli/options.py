"""Flags from declared options. Imports stay light here, for the sake of `--help`."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from tokstat.cli.printing import print_message
from tokstat.errors import TokstatError
from tokstat.settings.option import Option, Options

Command = Callable[..., None]


def flag(*names: str, help: str, panel: str | None = None, metavar: str = "", **more: Any) -> Any:
    """A flag with no default in its help. Commands use it for those that decide how a result is printed."""
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False, **more)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


PathsUnlessTrainer = Annotated[
    list[str] | None,
    argument("PATH", "Files, folders, globs or URLs; - is stdin. Default: those of --trainer-config."),
]
Json = Annotated[bool, flag("--json", help="Print JSON and nothing else.")]
Full = Annotated[bool, flag("--full", help="Show every table and finding, not one screen.")]


def with_options(settings_class: type[Options]) -> Callable[[Command], Command]:
    """Give a command a flag for each option of the class. It gets those that were set as `options`."""
    declared = [one for one in settings_class.options.values() if not one.python_only]
    declared.sort(key=lambda one: not (one.panel or "").startswith("Rules"))  # A gate's rules come first.

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            options = {}
            for one in declared:
                if (value := given.pop(one.name)) is not None and value is not False and value != []:
                    options[one.name] = _from_flag(one, value)
            if "progress" in settings_class.options and sys.stderr.isatty():
                options["progress"] = True
            command(options=options, **given)

        own = inspect.signature(command).parameters
        parameters = [parameter for name, parameter in own.items() if name != "options"]
        set_parameters(with_flags, [*parameters, *map(_parameter, declared)])
        return with_flags

    return decorate


def set_parameters(command: Command, parameters: list[inspect.Parameter]) -> None:
    """typer reads a command's flags from these."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def keyword(name: str, kind: Any, *about: Any) -> inspect.Parameter:
    """The parameter of a flag that may be left out. `about` goes into its annotation."""
    default, kind = (False, bool) if kind is bool else (None, kind | None)
    annotation = Annotated[kind, *about]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def value_type(one: Option) -> Any:
    """The type of one value on the command line: bool, int, float, str or a Literal."""
    return Literal[one.choices] if one.choices else str if str in one.types or one.values else one.types[0]


def is_repeatable(one: Option) -> bool:
    return bool(one.many or one.values or one.if_repeated)


def _parameter(one: Option) -> inspect.Parameter:
    """The annotation carries the option too, for the config file."""
    kind, names = value_type(one), filter(None, [f"--{one.flag}", one.short])
    info = flag(*names, help=one.help, panel=one.panel, metavar=one.metavar)
    return keyword(one.name, list[kind] if is_repeatable(one) else kind, info, one)  # type: ignore[valid-type]


def _from_flag(one: Option, value: Any) -> Any:
    if one.if_repeated:
        if len(set(value)) > 1:
            last = f"--{one.flag} is given {len(value)} times, and only the last counts: {value[-1]}."
            print_message(f"{last} {one.if_repeated}")
        return value[-1]
    return _pairs(one, value) if one.values and not one.many else value


def _pairs(one: Option, items: list[str]) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not (key and equals) or ":/" in key:  # A URL alone has its first `=` in the query.
            raise TokstatError(f"--{one.flag} takes KEY=VALUE, not {item!r}.")
        if one.name == "fields" and pairs.get(key, text) != text:
            raise TokstatError(
                f"--field {key} is given twice, and takes one path. To join several values, use the keys "
                "messages, prompt and response, which follow each other in that order."
            )
        pairs[key] = text if one.values is str else _value(text)
    return pairs


def _value(text: str) -> Any:
    """JSON, or Python's spelling of its constants, or else the text itself."""
    import json

    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
