"""The chat template that `assistant_only_loss` trains with."""

import re
from pathlib import Path

from tokstat.trainers.config import Config
from tokstat.trainers.installed import package_folder

_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")
_KEY = "assistant_only_loss"
_FIX = "pass --chat-template with a template that has {% generation %} tags"


def _variant(folder: Path, source: str) -> Path | None:
    for variant in sorted(folder.glob("*_training.jinja")):
        original = variant.with_name(variant.name.replace("_training", ""))
        if original.is_file() and original.read_text("utf-8") == source:
            return variant
    return None


def marks_replies(templates: dict[str, str]) -> bool:
    """Whether `assistant_only_loss` is known to work with these templates."""
    source, folder = templates.get("default", ""), package_folder("trl", "chat_templates")
    return bool(_TAG.search(source) or (folder and _variant(folder, source)))


def training_template(config: Config, templates: dict[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The templates, and a notice if TRL swaps them for its own variant."""
    if not (source := templates.get("default")):
        raise config.error(_KEY, f"needs a chat template, and the model has none: {_FIX}")
    if _TAG.search(source):
        return templates, ()
    if (folder := package_folder("trl", "chat_templates")) is None:
        raise config.error(
            _KEY,
            "makes TRL swap the chat template for one of its own, and TRL is not installed. "
            f"Run `pip install --no-deps trl`, or {_FIX}",
        )
    if variant := _variant(folder, source):
        notice = f"{_KEY} makes TRL swap the chat template for its {variant.name}, which can change lengths."
        return {"default": variant.read_text("utf-8")}, (notice,)
    raise config.error(
        _KEY,
        "stops TRL: the chat template has no generation tags, and TRL has no variant of it that does. "
        f"Set chat_template_path, or {_FIX}",
    )
