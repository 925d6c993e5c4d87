"""Lets a config file fill in the options that no flag has set, for any command."""

import inspect
import sys
from collections.abc import Mapping
from functools import wraps
from typing import Annotated, Any, get_args

import typer

from tokstat.cli.options import Command, option
from tokstat.errors import TokstatError
from tokstat.text import printable

_OWN = {
    "config": Annotated[
        str | None,
        option("--config", metavar="FILE", help="Default: the nearest tokstat.toml or pyproject.toml."),
    ],
    "no_config": Annotated[bool, option("--no-config", help="Read no config file.")],
}


def configurable(name: str, commands: Mapping[str, Command]) -> Command:
    """The named command with --config, --no-config, and a --no-NAME to undo a switch that a file sets."""
    from tokstat.cli.config_file import FLAG_ONLY, find, keys_of

    command, keys = commands[name], keys_of(commands[name])
    switches = [key for key in keys if keys[key].kind is bool and key not in FLAG_ONLY]

    @wraps(command)
    def configured(context: typer.Context, config: str | None, no_config: bool, **given: Any) -> None:
        if config is not None and no_config:
            raise TokstatError("give --config or --no-config, not both.")
        flags = {key: given[keys[key].parameter] for key in keys if _typed(context, keys[key].parameter)}
        for key in switches:
            if given.pop(f"no_{keys[key].parameter}"):
                if key in flags:
                    raise TokstatError(f"give --{key} or --no-{key}, not both.")
                flags[key] = False
        if file := None if no_config else find(config):
            settings = _below(flags, file.settings(name, commands))
            sys.stderr.write(f"Using the settings in {printable(file.path)}\n")
            given |= {keys[key].parameter: value for key, value in settings.items()}
        command(**given)

    added = _OWN | {
        f"no_{keys[key].parameter}": Annotated[bool, typer.Option(f"--no-{key}", hidden=True)]
        for key in switches
    }
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *inspect.signature(command).parameters.values(),
        inspect.Parameter("context", keyword, annotation=typer.Context),
        *(
            inspect.Parameter(
                one, keyword, default=False if bool in get_args(kind) else None, annotation=kind
            )
            for one, kind in added.items()
        ),
    ]
    configured.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    configured.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return configured


def _typed(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"


def _below(flags: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that the flags neither replace nor contradict."""
    beaten = {*flags}
    if flags.get("json") or "output-format" in flags:
        beaten |= {"json", "output-format"}
    if "baseline" not in flags | settings:  # Often only CI has a baseline, and names it by flag.
        beaten |= {"max-drift", "drift-on"}
    left = {key: value for key, value in settings.items() if key not in beaten}
    if left.keys() & {"fail-on", "ignore", "dedupe"}:
        from tokstat.gates.records import split_names

        forbidden = split_names([*flags.get("fail-on", ()), *["duplicate"] * flags.get("dedupe", False)])
        allowed = split_names(flags.get("ignore", ()))
        for key, overruled in (("ignore", forbidden), ("fail-on", allowed)):
            if key in left:
                left[key] = [code for code in split_names(left[key]) if code not in overruled]
        if "duplicate" in allowed:
            left.pop("dedupe", None)
    return left
