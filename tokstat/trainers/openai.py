"""OpenAI's supervised fine-tuning, by the rules of its guide and its cookbook."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokstat.formats import Codec, make_parser
from tokstat.formats.writers import write_openai
from tokstat.render import RenderSetup, open_renderer
from tokstat.samples import Sample
from tokstat.segments import BODY, PART_BITS, REPLY
from tokstat.sources import Selection
from tokstat.text import excerpt
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Spans
from tokstat.trainers.base import (
    Dataset,
    Encoder,
    Trainer,
    TrainerType,
    fatal,
)
from tokstat.trainers.config import Config
from tokstat.trainers.context import Context, names_of
from tokstat.trainers.cuts import keep_first
from tokstat.trainers.records import as_mapping, column, message_list
from tokstat.trainers.schedule import Schedule

_EXAMPLE_LIMITS = {
    r"gpt-4\.1(-mini|-nano)?(-2025-04-14)?|gpt-4o(-2024-08-06)?|gpt-4o-mini(-2024-07-18)?": 65_536,
    r"gpt-3\.5-turbo(-0125|-1106)?": 16_385,
    r"gpt-3\.5-turbo-0613": 4_096,
}
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_MESSAGE_KEYS = {
    "role",
    "content",
    "name",
    "weight",
    "tool_calls",
    "tool_call_id",
    "function_call",
    "refusal",
}
_PARTS = ("text", "image_url")
_LEAST_EXAMPLES = 10


@dataclass(frozen=True)
class OpenAISchedule(Schedule):
    """Zero epochs, or a batch size of zero, stand for `auto`."""

    def epochs_for(self, rows: int) -> float:
        """Three, or as many as it takes to see from 100 to 25,000 examples."""
        if self.epochs or not rows:
            return self.epochs
        return min(25, 100 // rows) if 3 * rows < 100 else max(1, min(3, 25_000 // rows))

    def steps(self, rows: int) -> int | None:
        """How the batch size is chosen is not published."""
        return -(-int(rows * self.epochs_for(rows)) // self.batch_size) if self.batch_size else None


def build(config: Config, context: Context) -> Trainer:
    name = context.model(config, "model").name
    config.ignore("suffix seed metadata integrations validation_file")
    method = config.section("method")
    method.choice("type", ("supervised",), None)
    places = [
        method.section("supervised").section("hyperparameters"),
        config.section("hyperparameters"),
        config,
    ]
    for place in places:
        place.ignore("learning_rate_multiplier")
    base = name.split(":")[1] if name.startswith("ft:") else name
    published = next(
        (limit for pattern, limit in _EXAMPLE_LIMITS.items() if re.fullmatch(pattern, base)), None
    )
    if (limit := config.integer("max_example_tokens", published, least=1)) is None:
        raise config.error(
            "model",
            f"is {name}, for which tokstat knows no limit on an example's tokens. "
            "Name a model that can be fine-tuned, or pass --trainer-arg max_example_tokens=N",
        )
    selections = context.given
    if selections is None:
        selections = [Selection(context.files(config.required("training_file")))]
    config.ignore("training_file")
    return Trainer(
        "supervised",
        [Dataset(names_of(selections), selections, _open)],
        OpenAISchedule(_hyperparameter(places, "batch_size"), epochs=_hyperparameter(places, "n_epochs")),
        limit,
        least_rows=_LEAST_EXAMPLES,
        billed=True,
        takes_ids=False,
        notices=("Billed tokens and default epochs are estimates, by the rules of OpenAI's cookbook.",),
    )


def _hyperparameter(places: list[Config], key: str) -> int:
    given = [place.integer(key, 0, least=1) for place in places if place.get(key, "auto") != "auto"]
    return given[0] if given else 0


def _open(setup: RenderSetup) -> Encoder:
    parse = make_parser()

    def read(record: Any) -> Sample:
        record = as_mapping(record)
        messages = message_list(column(record, "messages"), "messages")
        for turn, message in enumerate(messages, 1):
            if fault := _fault(message):
                raise fatal(f"turn {turn} {fault}")
        if not any(message["role"] == "assistant" for message in messages):
            raise fatal("no message is the assistant's")
        for key in ("tools", "functions"):
            if not isinstance(record.get(key, []), list):
                raise fatal(f"{key!r} is {excerpt(repr(record[key]))}, not a list")
        return parse({key: record[key] for key in ("messages", "tools", "functions") if key in record})

    return Encoder(Codec(read, write_openai), open_renderer(setup), _weighted_replies, keep_first)


def _fault(message: Mapping[str, Any]) -> str | None:
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES:
        return f"has the role {excerpt(repr(role))}, and OpenAI takes: {', '.join(_ROLES)}"
    if len(message) == 2 and type(content) is str and content:
        return None
    if unknown := sorted(map(str, message.keys() - _MESSAGE_KEYS)):
        return f"has the key {excerpt(unknown[0])!r}, which OpenAI does not take"
    if "weight" in message and (
        type(message["weight"]) not in (int, float) or message["weight"] not in (0, 1)
    ):
        return f"has the weight {excerpt(repr(message['weight']))}, which must be 0 or 1"
    if "weight" in message and role != "assistant":
        return "has a weight, which only the assistant's messages take"
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        return "has 'tool_calls' that are not a list"
    functions = [call.get("function") if isinstance(call, dict) else None for call in calls]
    for function in [*functions, *filter(None, [message.get("function_call")])]:
        if not (
            isinstance(function, dict)
            and all(isinstance(function.get(key), str) for key in ("name", "arguments"))
        ):
            return "has a call whose 'name' or 'arguments' is not a string"
    if role == "tool" and not message.get("tool_call_id"):
        return "is a tool's result without a 'tool_call_id'"
    if not content:
        return None if role == "assistant" and (calls or message.get("function_call")) else "has no content"
    if isinstance(content, list):
        kinds = [part.get("type") if isinstance(part, dict) else None for part in content]
        if any(kind not in _PARTS for kind in kinds):
            return "has a part that is neither text nor image_url"
        return (
            "has an image, which only the user's messages take"
            if "image_url" in kinds and role != "user"
            else None
        )
    return None if isinstance(content, str) else "has a content that is neither a string nor a list of parts"


def _weighted_replies(batch: TokenBatch) -> Spans:
    chosen = batch.codes & (REPLY | PART_BITS) == REPLY | BODY
    if off := [key for key, is_on in batch.turns.loss_flags().items() if not is_on]:
        chosen &= ~batch.in_messages(off)
    return batch.spans(chosen)


TRAINER = TrainerType(
    "openai",
    "2025-04-14",
    None,
    build,
    "training_file validation_file hyperparameters method suffix",
    OpenAISchedule,
)
