"""Turning a trainer's config into a recipe."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tokstat.backends import cache
from tokstat.errors import TokstatError
from tokstat.measure.recipe import Recipe
from tokstat.measure.trainer_data import TrainerData
from tokstat.settings import CounterSettings
from tokstat.trainers.base import Model, Trainer, TrainerType
from tokstat.trainers.choose import choose, version_notice
from tokstat.trainers.config import Config, read_mapping

Prepare = Callable[[CounterSettings], tuple[Recipe, list[str]]]
_UNUSED = ("method", "format", "fields", "add_generation_prompt")


class _Context:
    def __init__(
        self, settings: CounterSettings, has_model: bool, data: TrainerData, prepare: Prepare
    ) -> None:
        self.settings, self._has_model, self._prepare = settings, has_model, prepare
        self.paths, self.files, self.read_text = data.paths, data.files, data.read_text
        self.load, self.sample, self.count = data.load, data.sample, data.count
        self.prepared: tuple[Recipe, list[str]] | None = None

    def model(self, config: Config, key: str, revision: str | None = None) -> Model:
        config.ignore(key)  # The report records the tokenizer by its content.
        if self._has_model:
            self.prepared = self._prepare(self.settings)
        else:
            if not isinstance(name := config.values.get(key), str) or not name:
                raise config.error(key, "is missing, or is not a name. Set it, or pass --model")
            self.settings = self.settings.replace(model=name, revision=self.settings.revision or revision)
            try:
                self.prepared = self._prepare(self.settings)
            except TokstatError as error:
                raise config.error(key, f"cannot be used: {error}") from error
        recipe = self.prepared[0]
        tokenizer = recipe.tokenizer
        file = Path(tokenizer.folder, "config.json") if tokenizer.folder else None
        return Model(
            tokenizer.name,
            tokenizer.named_tokens,
            tokenizer.added_tokens,
            tokenizer.prefix,
            tokenizer.suffix,
            recipe.templates,
            self.settings.chat_template is not None,
            tokenizer.context,
            read_mapping(file) if file and file.is_file() else {},
            recipe.media.name,
        )


def prepare_trainer(
    settings: CounterSettings, has_model: bool, data: TrainerData, prepare: Prepare
) -> tuple[Recipe, list[str]]:
    """`prepare` makes the recipe of the model alone."""
    kind, config = choose(settings.trainer, settings.trainer_config, settings.trainer_args)
    context = _Context(
        settings.replace(trainer=kind.name, **dict.fromkeys(_UNUSED)), has_model, data, prepare
    )
    trainer = kind.build(config, context)
    recipe, notices = context.prepared or prepare(context.settings)
    preset = trainer.media_preset
    overruled = settings.given.get("media_preset", preset) != preset
    if recipe.media.name and (preset != "hf" or trainer.processor_args) and not overruled:
        arguments = {**trainer.processor_args, **settings.processor_args}
        recipe, notices = prepare(context.settings.replace(media_preset=preset, processor_args=arguments))
    about = _about(kind, config, trainer)
    lacking = [token for token in trainer.added_tokens if token not in recipe.tokenizer.added_tokens]
    recipe = replace(
        recipe,
        method="template" if recipe.lacks_template else recipe.method,
        lacks_template=False,
        lacking_tokens=tuple(dict.fromkeys([*filter(None, lacking), *recipe.lacking_tokens])),
        trainer=trainer,
        about_trainer=about | {"config": settings.trainer_config and config.source},
    )
    notices += [*trainer.notices, *filter(None, [version_notice(kind)])]
    notices += [
        f"This is an estimate: {cause}{'' if cause[-1] == '?' else '.'}" for cause in about["estimates"]
    ]
    if about["one_draw"]:
        notices.append(f"{kind.name} draws records or packs at random here, so the figures are for one draw.")
    if unused := [f"--{settings.options[name].flag}" for name in _UNUSED if getattr(settings, name)]:
        notices.append(f"{kind.name} reads records by its own rules, so {', '.join(unused)} had no effect.")
    return recipe, notices


def _about(kind: TrainerType, config: Config, trainer: Trainer) -> dict[str, Any]:
    packing, schedule = trainer.packing, type(trainer.schedule)
    drawn = any(one.draw is not None for dataset in trainer.datasets for one in dataset.selections)
    return {
        "name": kind.name,
        "version": kind.version,
        "stage": trainer.stage,
        "options_hash": cache.digest(json.dumps(config.used(), default=str, skipkeys=True).encode()),
        "estimates": config.estimates(),
        "one_draw": drawn or bool(packing and packing.shuffled),
        "datasets": [dataset.name or "<records>" for dataset in trainer.datasets],
        "max_length": trainer.limit,
        "pack_capacity": packing and packing.capacity,
        "held_out": trainer.held_out,
        "least_rows": trainer.least_rows,
        "billed": trainer.billed,
        "schedule": asdict(trainer.schedule),
        "schedule_class": f"{schedule.__module__}.{schedule.__qualname__}",
        "advice": dict(trainer.advice),
    }
