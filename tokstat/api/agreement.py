"""Whether tokstat's rules for a trainer give what an audit of that trainer saw."""

import json
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from tokstat.api.analyze import analyze
from tokstat.auditing.probe import Description
from tokstat.errors import TokstatError
from tokstat.report.schema import ConfigFigures, ReportData

_PROGRAMS = {
    "trl": "trl",
    "llamafactory-cli": "llama-factory",
    "lmf": "llama-factory",
    "axolotl": "axolotl",
    "swift": "ms-swift",
}
_NAMES_STAGE = ("trl", "ms-swift")
_CREDENTIALS = re.compile(r"(?<=/)[^/\s]+:[^/\s]*@|(?<=\S)\?\S+=\S*")
"""A URL's user and password, and its query, which may hold a signature."""


def compare_with_config(
    command: Sequence[str], audited: ReportData, description: Description
) -> ConfigFigures | None:
    """None unless the command is a known trainer's, and the audit saw the whole of an epoch."""
    trainer = _PROGRAMS.get(os.path.basename(command[0])) if command else None
    if not trainer or not description.get("batches") or not (real := audited.get("trainer")):
        return None
    config, arguments = _read_arguments(command[2:])
    arguments |= {"world_size": real["devices"]} | (
        {"command": command[1]} if trainer in _NAMES_STAGE else {}
    )
    try:
        own = analyze(trainer=trainer, trainer_config=config, trainer_args=arguments)["trainer"]
    except TokstatError as error:
        cause = _CREDENTIALS.sub("", str(error))
        return {"trainer": trainer, "agrees": None, "differences": {}, "reason": cause}
    own["kept"] -= own["lost_in_packing"]
    figures: dict[str, Any] = dict(real)
    differences = {
        key: [figures[key], own[key]]
        for key in ("kept", "kept_trainable", "steps")
        if figures[key] != own[key]
    }
    reasons = {
        "the config's count is an estimate": own["estimates"],
        "the config's tokens include the rows that are held out": own["held_out"],
        "the trainer draws or packs at random": own["one_draw"],
        "rows are repeated or dropped to give each process as many": real["devices"] > 1,
    }
    reason = next((text for text, holds in reasons.items() if holds and differences), None)
    name = f"{trainer} {own['version']}"
    return {"trainer": name, "agrees": not differences, "differences": differences, "reason": reason}


def _read_arguments(words: Sequence[str]) -> tuple[str | None, dict[str, Any]]:
    """The config file, and the options, which are written `--key value`, `--key=value` or `key=value`."""
    config, values, key = None, dict[str, list[str]](), None
    for word in takewhile("--".__ne__, words):  # What follows is for axolotl's launcher.
        if word.startswith("--") or (key is None and "=" in word):
            name, equals, value = word.removeprefix("--").partition("=")
            values[name := name.replace("-", "_")] = [value] * bool(equals)
            key = None if equals else name
        elif key:
            values[key].append(word)
        else:
            config = word
    config = next(iter(values.pop("config", ())), config)
    values.pop("launcher", None)
    return config, {
        name: [*map(_value, given)] if len(given) > 1 else _value(given[0]) if given else True
        for name, given in values.items()
    }


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
