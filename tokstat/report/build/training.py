"""Steps and cost, by the trainer's schedule and the flags that change it."""

from dataclasses import replace
from typing import Any

from tokstat.report.schema import TrainingCost
from tokstat.trainers import TRAINERS
from tokstat.trainers.base import TrainerFacts
from tokstat.trainers.schedule import PlainSchedule, Schedule


class Training:
    def __init__(self, facts: TrainerFacts | None, settings: dict[str, Any]) -> None:
        """`settings` are those that a report records."""
        kind = TRAINERS.load(facts["name"]).schedule if facts and not facts.get("audited") else Schedule
        own = kind(**facts["schedule"]) if facts else PlainSchedule(0)
        epochs, batch_size, self._price = map(settings.get, ("epochs", "batch_size", "price_per_million"))
        own = replace(own, epochs=epochs, max_steps=None) if epochs else own
        self.schedule = own.with_batch_size(batch_size) if batch_size else own
        self._is_asked = (epochs, batch_size, self._price) != (None, None, None)

    def cost(self, tokens: int | None, rows: int, batched: int | None) -> TrainingCost | None:
        """For the `tokens` of one epoch. `batched` are the rows or packs that make batches, if known."""
        if not self._is_asked:
            return None
        epochs = self.schedule.epochs_for(rows)
        return {
            "epochs": epochs,
            "tokens": None if tokens is None else round(tokens * epochs),
            "steps": None if batched is None else self.schedule.steps(batched),
            "cost": None if tokens is None or self._price is None else tokens * epochs * self._price / 1e6,
        }
