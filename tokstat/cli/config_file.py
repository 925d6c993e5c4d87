"""Finding and reading a config file. Its keys and their types come from the commands' own flags."""

import inspect
import os
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, get_args

from typer.models import OptionInfo

from tokstat.charsets import decode_text, unicode_encoding
from tokstat.cli.options import Command, is_repeatable, value_type
from tokstat.errors import TokstatError, describe
from tokstat.settings.option import Affects, Option, completed
from tokstat.text import excerpt, suggest

Table = dict[str, Any]
_NOUNS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def keys_of(command: Command) -> dict[str, Option]:
    """A command's options, by their flags without the dashes."""
    options = []
    for name, parameter in inspect.signature(command).parameters.items():
        kind, info, *declared = get_args(parameter.annotation)
        if declared:  # The settings will check its range.
            options.append(declared[0]._replace(least=None))
        elif isinstance(info, OptionInfo):
            # Inside Annotated, typer takes an option's first argument for its flag.
            flag = info.default[2:] if isinstance(info.default, str) else ""
            least = None if info.min is None else int(info.min)
            own = Option("", Affects.NOTHING, info.metavar or "", flag=flag, least=least)
            options.append(completed(own, name, kind))
    return {one.flag: one for one in options}


class ConfigFile(NamedTuple):
    path: str
    table: Table
    prefix: str
    """What leads to the table in its file."""

    def settings(self, running: str, commands: Mapping[str, Command]) -> Table:
        """The values for one command's options. The whole file is checked, so that a mistake shows early."""
        keys = {name: keys_of(command) for name, command in commands.items()}
        top = {key: value for key, value in self.table.items() if key not in commands}
        # Commands can differ on a key's type. The running one decides, unless its table has its own value.
        anywhere = {key: about for one in reversed(keys.values()) for key, about in one.items()}
        table = self.table.get(running)
        overridden = table if isinstance(table, dict) else {}
        anywhere |= {key: about for key, about in keys[running].items() if key not in overridden}
        values = self._values(top, anywhere, self.prefix, [*anywhere, *commands])
        for name in commands:
            table, place = self.table.get(name, {}), f"{self.prefix}{name}"
            if not isinstance(table, dict):
                raise self._error(f"{place} must be a table, as in [{place}].")
            if key := next((key for key in table if key in anywhere and key not in keys[name]), None):
                raise self._error(f"{place}.{key}: `tokstat {name}` has no --{key}. Move or remove the key.")
            own = self._values(table, keys[name], f"{place}.", [*keys[name]])
            if name == running:
                values |= own
        return {key: value for key, value in values.items() if key in keys[running]}

    def _error(self, message: str) -> TokstatError:
        return TokstatError(f"{self.path}: {message}")

    def _values(self, table: Table, keys: dict[str, Option], prefix: str, known: list[str]) -> Table:
        values: Table = {}
        for key, value in table.items():
            place = prefix + key
            if key not in keys:
                hint = suggest(key, known) or " The keys are the flags in --help, without their dashes."
                raise self._error(f"unknown key {excerpt(place)!r}.{hint}")
            about = keys[key]
            if about.danger:
                raise self._error(
                    f"{place}: a config file may not make tokstat {about.danger}. "
                    f"Remove the key, and pass --{key}."
                )
            if isinstance(value, dict) and "=" in about.metavar:
                value = [f"{name}={_text(item, about.metavar)}" for name, item in value.items()]
            takes_list = is_repeatable(about) and not about.if_repeated
            given = value if takes_list and isinstance(value, list) else [value]
            items = [self._item(about, item, place) for item in given]
            values[key] = items if is_repeatable(about) else items[0]
        return values

    def _item(self, about: Option, value: Any, place: str) -> Any:
        kind, choices = value_type(about), about.choices
        # TOML spells these without quotes, and a flag that also takes text takes them as text.
        unquoted = tuple(one for one in about.types if kind is str and one in (int, float, date))
        if kind is float and type(value) is int and abs(value) < 2**63:
            value = float(value)
        elif isinstance(value, unquoted) and not isinstance(value, bool):
            value = str(value)
        fits = value in choices if choices else type(value) is kind and "\0" not in str(value)
        if not fits or (about.least is not None and value < about.least):
            wanted = f"one of {', '.join(choices)}" if choices else _NOUNS[kind]
            wanted += "" if about.least is None else f" from {about.least} up"
            hint = suggest(value, choices) if isinstance(value, str) else ""
            raise self._error(f"{place} takes {wanted}, not {excerpt(_text(value))}.{hint}")
        return self._located(about.flag, value) if about.metavar in ("FILE", "DIR", "MODEL") else value

    def _located(self, key: str, value: str) -> str:
        """A path as seen from here. A model or a template that is not beside the file may be a name."""
        if key == "against" and "://" in value:  # A stranger's file must not choose what is fetched.
            raise self._error("against takes a local path here. Pass a URL with --against.")
        if not value or "://" in value:
            return value
        path = os.path.join(os.path.dirname(self.path), os.path.expanduser(value))
        named = value.isidentifier() if key == "chat-template" else key == "model" and value[0] not in ".~"
        return value if named and not os.path.exists(path) else path


def _text(value: Any, metavar: str = "") -> str:
    """As it would follow the = of a flag, which reads JSON unless it takes a path."""
    import json

    if isinstance(value, str) and metavar == "K=PATH":
        return value
    return json.dumps(value, default=str, ensure_ascii=False)


def find(named: str | None) -> ConfigFile | None:
    """The named file, or else the nearest from the working folder up that has settings for tokstat."""
    if named is not None:
        if file := _read(named):
            return file
        raise TokstatError(f"{named} has no [tool.tokstat] table. Add one, or name another file.")
    here = Path.cwd()
    for depth in range(len(here.parts)):
        for name in ("tokstat.toml", "pyproject.toml"):
            path = os.path.join(*[os.pardir] * depth, name)
            if os.path.isfile(path) and (file := _read(path)):
                return file
    return None


def _read(path: str) -> ConfigFile | None:
    shared = os.path.basename(path) == "pyproject.toml"
    try:
        data = Path(path).read_bytes()
        # Whatever is wrong with another tool's file is no business of ours.
        if shared and "tokstat" not in data.decode(unicode_encoding(data), "replace"):
            return None
        import tomllib

        document = tomllib.loads(decode_text(data))
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else describe(error)
        raise TokstatError(
            f"cannot read the config file {path}: {cause}. Fix it, or pass --no-config."
        ) from error
    tools = document.get("tool")
    if not (isinstance(tools, dict) and "tokstat" in tools):
        return None if shared else ConfigFile(path, document, "")
    if not isinstance(tools["tokstat"], dict):
        raise TokstatError(f"{path}: tool.tokstat must be a table, as in [tool.tokstat].")
    if strays := [key for key in document if key != "tool" and os.path.basename(path) == "tokstat.toml"]:
        raise TokstatError(f"{path}: {strays[0]!r} is outside [tool.tokstat]. Remove that header.")
    return ConfigFile(path, tools["tokstat"], "tool.tokstat.")
