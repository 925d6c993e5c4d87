"""Lets a config file fill in the options that no flag has set, for any command."""

import inspect
import sys
from collections.abc import Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from tokstat.cli.config_file import find, keys_of
from tokstat.cli.options import Command, flag, keyword, set_parameters, value_type
from tokstat.cli.precedence import beside_flags, beside_trainer, readable_twice
from tokstat.errors import TokstatError
from tokstat.text import printable


def configurable(name: str, commands: Mapping[str, Command]) -> Command:
    """The named command with --config, --no-config, and a --no-NAME to undo a switch that a file sets."""
    command, keys = commands[name], keys_of(commands[name])
    switches = [key for key, about in keys.items() if value_type(about) is bool and not about.danger]

    def load(context: typer.Context, path: str | None) -> str | None:
        if not (context.resilient_parsing or context.params.get("no_config")) and (file := find(path)):
            settings = file.settings(name, commands)
            context.default_map = {keys[key].name: value for key, value in settings.items()}
            sys.stderr.write(f"Using the settings in {printable(file.path)}\n")
        return path

    @wraps(command)
    def configured(context: typer.Context, config: str | None, no_config: bool, **given: Any) -> None:
        def set_by(source: str) -> dict[str, Any]:
            origins = {key: context.get_parameter_source(about.name) for key, about in keys.items()}
            return {key: given[keys[key].name] for key, one in origins.items() if one and one.name == source}

        if config is not None and no_config:
            raise TokstatError("give --config or --no-config, not both.")
        flags, settings = set_by("COMMANDLINE"), set_by("DEFAULT_MAP")
        for key in switches:
            if given.pop(f"no_{keys[key].name}"):
                if key in flags:
                    raise TokstatError(f"give --{key} or --no-{key}, not both.")
                flags[key] = False
        unflagged = beside_flags(name, settings, flags)
        if unflagged and (path := flags.get("trainer-config")):
            flags["trainer-config"] = given["trainer_config"] = context.with_resource(
                readable_twice(Path(path))
            )
        standing = beside_trainer(name, unflagged, flags)
        if unused := ", ".join(sorted(unflagged.keys() - standing.keys())):
            sys.stderr.write(f"The trainer's config takes the place of: {unused}\n")
        command(**given | {keys[key].name: standing.get(key) for key in settings})

    help = "Default: the nearest tokstat.toml or pyproject.toml."
    added = [
        inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
        keyword("config", str, flag("--config", metavar="FILE", help=help, is_eager=True, callback=load)),
        keyword("no_config", bool, flag("--no-config", help="Read no config file.", is_eager=True)),
        *(
            keyword(f"no_{keys[key].name}", bool, typer.Option(f"--no-{key}", hidden=True))
            for key in switches
        ),
    ]
    set_parameters(configured, [*inspect.signature(command).parameters.values(), *added])
    return configured
