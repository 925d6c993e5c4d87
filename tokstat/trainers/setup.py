"""From settings to the recipe that every worker gets. Whatever can be refused early is refused here."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tokstat.backends import cache
from tokstat.errors import TokstatError
from tokstat.notices import CONVERSATION, NoticeAbout
from tokstat.text import without_credentials
from tokstat.trainers import default
from tokstat.trainers.base import Trainer, TrainerFacts
from tokstat.trainers.choose import choose, choose_version
from tokstat.trainers.context import Context
from tokstat.trainers.launchers import launcher_variables
from tokstat.trainers.model import Model

_READING_OPTIONS = ("method", "format", "fields", "add_generation_prompt")
"""Only the default trainer takes these. Any other reads and renders records by its own rules."""


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how a record is counted. It is small and picklable."""

    model: Model
    trainer: Trainer
    facts: TrainerFacts | None = None
    """None for the default trainer, of which a report says nothing."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those of a named trainer's options that were read, as plain JSON. They may hold secrets."""

    @property
    def is_estimate(self) -> bool:
        """The trainer's config has something that tokstat does not follow."""
        return bool(self.facts and self.facts["estimates"])


def prepare(context: Context) -> tuple[Recipe, list[str]]:
    """The recipe, and what the user should be told about it."""
    settings = context.settings
    if not settings.has_trainer:
        model = context.load_model()
        trainer = default.build(context, model)
        return Recipe(model, trainer), [*model.notices, *trainer.notices, *_unknown_stops(model, trainer)]
    kind, config, path = choose(settings)
    context.settings = settings.replace(trainer=kind.name, **dict.fromkeys(_READING_OPTIONS))
    context.read_lines_as_rows()
    context.version = choose_version(kind, config)
    trainer = kind.build(config, context)
    if (schedule := type(trainer.schedule)) is not kind.schedule:
        raise TokstatError(
            f"the trainer {kind.name} counts steps with {schedule.__name__}, so its TrainerType needs "
            f"schedule={schedule.__name__}."
        )
    model = _model_for(trainer, context)
    if context.given is not None:
        trainer = replace(trainer, data_settings=())
    if settings.trainer_command:
        trainer = replace(trainer, variables=(*trainer.variables, *launcher_variables()))
    facts = trainer_facts(trainer, kind.name, context.version, config.estimates())
    facts["config"] = path
    facts["options_hash"] = cache.digest(json.dumps(config.used(), default=str, skipkeys=True).encode())
    notices = [*model.notices, *trainer.notices, *_unknown_stops(model, trainer)]
    notices += [
        f"This is an estimate: {cause}{'' if cause[-1] == '?' else '.'}" for cause in facts["estimates"]
    ]
    if settings.trainer_command and config.values.get("world_size") is None:
        notices.append(
            "The command does not say how many devices it uses, so the steps are for one. "
            "For more, pass --trainer-arg world_size=N."
        )
    if facts["one_draw"]:
        notices.append(f"{kind.name} draws records or packs at random here, so the figures are for one draw.")
    if unused := [f"--{settings.options[name].flag}" for name in _READING_OPTIONS if getattr(settings, name)]:
        notices.append(f"{kind.name} reads records by its own rules, so {', '.join(unused)} had no effect.")
    options = json.loads(json.dumps(config.shown(), default=str, skipkeys=True), parse_constant=str)
    return Recipe(model, trainer, facts, options), notices


def _unknown_stops(model: Model, trainer: Trainer) -> list[str]:
    """A notice if the template never writes the EOS, and no file of the model lists its stop tokens."""
    eos, source = model.tokens.get("eos_token"), model.templates.get("default")
    if not (eos and source) or model.tokenizer.stop_ids or trainer.prompt_format:
        return []
    if any(token and token in source for token in (eos, "eos_token", *trainer.stop_tokens)):
        return []
    notice = (
        "Any control token that ends a reply was taken to stop the model: the chat template never writes "
        f"its EOS, {eos}, and no generation_config.json or config.json lists its stop tokens."
    )
    return [NoticeAbout(notice, CONVERSATION)]


def _model_for(trainer: Trainer, context: Context) -> Model:
    """With the trainer's settings for media, unless the user chose another preset, and its added tokens."""
    model, settings, preset = context.loaded or context.load_model(), context.settings, trainer.media_preset
    overruled = settings.given.get("media_preset", preset) != preset
    processor = settings.processor or trainer.processor
    if (model.processor or processor) and (preset != "hf" or trainer.processor_args) and not overruled:
        arguments = {**trainer.processor_args, **settings.processor_args}
        model = context.load_model(media_preset=preset, processor=processor, processor_args=arguments)
    lacking = [token for token in trainer.added_tokens if token and token not in model.tokenizer.added_tokens]
    return replace(
        model,
        method="template" if model.lacks_template else model.method,
        lacks_template=False,
        lacking_tokens=tuple(dict.fromkeys([*lacking, *model.lacking_tokens])),
    )


def trainer_facts(trainer: Trainer, name: str, version: str, estimates: list[str]) -> TrainerFacts:
    """All but those of a config, which an audit does not have."""
    packing, kept = trainer.packing, trainer.loader.concatenates if trainer.loader else ()
    drawn = any(one.draw is not None for dataset in trainer.datasets for one in dataset.selections)
    return {
        "name": name,
        "version": version,
        "stage": trainer.stage,
        "config": None,
        "options_hash": "",
        "estimates": estimates,
        "one_draw": drawn or bool(packing and packing.shuffled),
        "datasets": [without_credentials(dataset.name) or "<records>" for dataset in trainer.datasets],
        "max_length": trainer.limit,
        "reserved_tokens": trainer.reserved_tokens,
        "pack_capacity": packing.capacity if packing else None,
        "held_out": trainer.held_out,
        "splits_first": trainer.splits_first,
        "estimates_if": dict(trainer.estimates_if),
        "least_rows": trainer.least_rows,
        "billed": trainer.billed,
        "schedule": asdict(trainer.schedule),
        "remedies": {code: [*remedy] for code, remedy in trainer.remedies.items()},
        "media_options": {name: [*option] for name, option in trainer.media_options.items()},
        "data_settings": json.loads(json.dumps(trainer.data_settings, default=str)),
        "takes_one_file": len(kept) > 1 and not any(kept),
    }
