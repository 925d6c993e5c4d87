"""Processor settings: which modality a name is meant for, and which values it takes."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from tokstat.conversation import MODALITIES, Modality
from tokstat.errors import TokstatError
from tokstat.text import excerpt, suggest

ProcessorArgs = dict[str, Any]
Check = tuple[Callable[[Any], bool], str]
"""A test of a value, and what it asks for in words."""

SOUND_TRACK = ("use_audio_in_video", "load_audio_from_video")
"""The older and the newer name of the switch that adds a video's sound to its frames."""
FRAME_CHOICE = ("fps", "num_frames", "do_sample_frames")
"""The settings that choose which frames of a video are kept."""


def _whole(value: Any, least: int = 1, most: int = 2**40) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and least <= value <= most


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 2**40


def _list_of(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(test, value))


def sized(*forms: str) -> Check:
    """A `size` dictionary with the keys of one of `forms`, each a string of names."""

    def test(value: Any) -> bool:
        return isinstance(value, dict) and any(all(_whole(value.get(k)) for k in f.split()) for f in forms)

    shown = ("{" + ", ".join(f'"{key}": N' for key in form.split()) + "}" for form in forms)
    return test, " or ".join(shown)


def optional(check: Check) -> Check:
    return lambda value: value is None or check[0](value), check[1]


FLAG: Check = (lambda value: isinstance(value, bool), "true or false")
WHOLE: Check = (_whole, "a positive whole number")
COUNT: Check = (lambda value: _whole(value, 0), "a whole number, 0 or more")
TILES: Check = (lambda value: _whole(value, 1, 1024), "a whole number from 1 to 1024")
NUMBER: Check = (_number, "a positive number")
NUMBERS: Check = (
    lambda value: _number(value) or _list_of(value, _number),
    "a positive number or a list of them",
)
PAIR: Check = (lambda value: _list_of(value, _whole) and len(value) == 2, "a pair of whole numbers")
PAIRS: Check = (lambda value: _list_of(value, PAIR[0]), "a list of [height, width] pairs")
_BY_DEFAULT: dict[type, Check] = {bool: FLAG, int: WHOLE, float: NUMBER}


def matching(pattern: str, words: str) -> Check:
    return lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value)), words


def validate(
    settings: ProcessorArgs, defaults: ProcessorArgs, checks: Mapping[str, Check], owner: str
) -> None:
    """A setting without a check of its own must be of its default's kind."""
    for name, value in settings.items():
        check = checks.get(name) or _BY_DEFAULT.get(type(defaults.get(name)))
        if check and not check[0](value):
            shown = excerpt(json.dumps(value, default=repr))
            raise TokstatError(
                f"the {owner} setting {name} must be {check[1]}, not {shown}. "
                f"Set it with --processor-arg {name}=VALUE."
            )


def by_modality(
    given: ProcessorArgs, known: Mapping[Modality, Any], owner: str
) -> dict[Modality, ProcessorArgs]:
    """Split settings by modality. `size` applies to each that has it, and `video.size` overrides it."""
    dealt: dict[Modality, ProcessorArgs] = {kind: {} for kind in known}
    for key in sorted(given, key=lambda key: "." in key):
        scope, _, name = key.rpartition(".")
        kinds = [kind for kind in known if scope in ("", kind) and name in known[kind]]
        if not kinds:
            plain = sorted({name for names in known.values() for name in names})
            scoped = [f"{kind}.{name}" for kind in MODALITIES for name in known.get(kind, ())]
            raise TokstatError(
                f"{owner} has no setting {key!r}.{suggest(key, scoped if scope else plain)} "
                f"It takes: {', '.join(plain)}."
            )
        for kind in kinds:
            dealt[kind][name] = given[key]
    return dealt
