"""A run's paths and options as they would be typed, so that its report can suggest whole commands."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tokstat.run.runner import Run
from tokstat.settings.option import Option, Options
from tokstat.settings.shared import ReadSettings
from tokstat.text import public_name, with_public_urls, without_credentials

_NOT_FLAGS = ("max_length", "thinking_budget", "engine", "trainer_command")
"""The first three change no record's count, and the last goes after `--`."""
_SECRET = re.compile(
    r"^_*(token|key)$|(?-i:_(TOKEN|KEY))$|(^|[._,-])((hub|hf|ms|api|auth|access|swanlab)_token"
    r"|(api|access|wandb)_key|password|secret|webhook_url)$",
    re.I,
)


def recorded_arguments(run: Run) -> dict[str, Any]:
    """Only the options that say how a record is read and counted, which every command takes."""
    settings = run.settings
    counting = [one for one in ReadSettings.options.values() if one.name not in _NOT_FLAGS]
    options = [word for one in counting if not one.python_only for word in _words(settings, one)]
    gone = any(source.kind == "pipe" for source in run.inputs) or not _can_be_named(run.paths)
    against = getattr(settings, "against", ())
    arguments: dict[str, Any] = {
        "paths": None if gone else [os.fspath(path) for path in run.paths],
        "options": [*map(_or_placeholder, options)],
        "against": [*map(os.fspath, against)] if _can_be_named(against) else [],
        "against_fields": list(getattr(settings, "against_field", ())),
        "per_dataset": settings.per_dataset,
        "needs_export": any(source.rows for source in run.inputs),
    }
    if variables := {name: os.environ[name] for name in run.recipe.trainer.variables if name in os.environ}:
        arguments["variables"] = variables
    return arguments | ({"command": _without_secrets(words)} if (words := settings.trainer_command) else {})


def _can_be_named(inputs: Sequence[object]) -> bool:
    """Records in memory have no path, and a URL does not work without its credentials."""
    return all(
        isinstance(one, os.PathLike) or (isinstance(one, str) and public_name(one) == one) for one in inputs
    )


def _or_placeholder(word: str) -> str:
    """With part of a URL left out, an option would still run, and might count something else."""
    if with_public_urls(word) == word:
        return word
    key = re.match(r"[\w.-]+=", word)
    return f"{key[0] if key else ''}VALUE"


def _without_secrets(command: Sequence[str]) -> list[str]:
    kept, in_secret = [], False
    for word in command:
        name, equals, value = word.partition("=")
        # srun's --export=ALL,HF_TOKEN=... has names in its value too.
        names = word.replace("-", "_").split("=")[: -1 if equals else None]
        is_secret = bool(equals or word.startswith("--")) and any(map(_SECRET.search, names))
        if not (is_secret or (in_secret and not word.startswith("--"))):
            has_name = equals and re.fullmatch(r"[\w.-]+", name)
            kept.append(f"{name}={public_value(value)}" if has_name else public_value(word))
        in_secret = is_secret and not equals
    return kept


def public_value(value: Any) -> Any:
    """An option's value without the credentials of a URL and the secrets of a mapping, which may be JSON."""
    if isinstance(value, Mapping):
        return {key: public_value(item) for key, item in value.items() if not _SECRET.search(str(key))}
    if isinstance(value, list | tuple):
        return [*map(public_value, value)]
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(value)
            return (
                value
                if (public := public_value(parsed)) == parsed
                else json.dumps(public, ensure_ascii=False)
            )
    return without_credentials(value) if isinstance(value, str) and re.match(r"\w+://", value) else value


def _words(settings: Options, option: Option) -> Iterator[str]:
    value, flag = getattr(settings, option.name), option.short or f"--{option.flag}"
    if value == option.default:
        return
    if value is True:
        yield flag
    elif option.values:
        for key, item in (public_value(value) if option.name == "trainer_args" else value).items():
            if not _SECRET.search(str(key)):
                yield from (flag, f"{key}={item if option.values is str else _typed(item)}")
    else:
        yield from (flag, os.fspath(value) if isinstance(value, os.PathLike) else str(value))


def _typed(value: Any) -> str:
    """JSON, which is how a flag's value is read, or bare text if that cannot be taken for anything else."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    constants = ("true", "false", "null", "none", "nan", "infinity")
    if isinstance(text, str) and re.match(r"[^\W\d]|[./<]", text) and text.strip().lower() not in constants:
        return text
    return json.dumps(text, ensure_ascii=False, default=str, skipkeys=True)
