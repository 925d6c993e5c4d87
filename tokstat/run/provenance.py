"""What a report records of how it was made."""

import json
import platform
from typing import Any

from tokstat._version import __version__
from tokstat.backends import cache
from tokstat.run.arguments import public_value
from tokstat.settings import Settings
from tokstat.settings.option import Affects
from tokstat.trainers.setup import Recipe


def provenance(settings: Settings, recipe: Recipe) -> dict[str, Any]:
    sources = sorted(recipe.model.templates.items())
    dated = recipe.trainer.dated or any("strftime_now" in source for _, source in sources)
    # Where several spellings of an option mean the same, what it came to is recorded.
    resolved = {
        "method": recipe.model.method,
        "date": recipe.model.now.date().isoformat() if dated else None,
        "think_tags": recipe.model.tags,
        "max_record_size": settings.max_record_bytes,
        "processor": recipe.model.media.describe() if recipe.model.media.name else None,
        "trainer": recipe.facts and "{name} {stage} {options_hash}".format_map(recipe.facts),
        "max_length": settings.limits,
        "thinking_budget": settings.budgets,
    }
    return {
        "versions": {
            "tokstat": __version__,
            "python": platform.python_version(),
            **recipe.model.tokenizer.versions,
        },
        "engine": recipe.model.tokenizer.engine,
        "tokenizer_hash": recipe.model.tokenizer.digest or None,
        "template_hash": cache.digest(json.dumps(sources).encode()) if sources else None,
        "settings": _recorded(settings, resolved),
        **({"trainer_options": public_value(recipe.options)} if recipe.facts else {}),
    }


def recorded_settings(provenance: dict[str, Any]) -> dict[str, Any]:
    """A saved report's settings. An option that is newer than the report had its default."""
    return _recorded(Settings(), provenance["settings"])


def _recorded(settings: Settings, overrides: dict[str, Any]) -> dict[str, Any]:
    options = Settings.affecting(Affects.COUNTS, Affects.REPORT)
    values = {one.name: getattr(settings, one.name) for one in options} | overrides
    plain: dict[str, Any] = json.loads(json.dumps(values, default=str), parse_constant=str)
    return plain
