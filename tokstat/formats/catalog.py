"""The table of built-in shapes: the columns that mark each one, its reader, and their order."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tokstat.formats import calls, embeddings, pairs, shapes, tokenized, trajectories
from tokstat.formats.calls import SPAN_EXTRAS, SPAN_KEYS
from tokstat.formats.dialects import holds_turns
from tokstat.formats.embeddings import ANCHOR_KEYS, holds_passages, passage_keys
from tokstat.formats.layout import (
    ALPACA_INPUT_KEYS,
    CHOSEN_KEYS,
    FIELD_REASONING,
    MEDIA_KEYS,
    PROMPT_KEYS,
    REASONING_KEYS,
    REJECTED_KEYS,
    RESPONSE_KEYS,
    SETTING_KEYS,
    SYSTEM_KEYS,
    TOOL_KEYS,
    TURN_KEYS,
    KeyLayout,
)
from tokstat.formats.refs import SIZE_COLUMNS
from tokstat.formats.tools import holds_calls
from tokstat.formats.values import Record, filled, is_flag, lookup, loose_json
from tokstat.samples import Sample

Has = Callable[[Any], bool]
"""Whether a cell counts as present."""
ShapeReader = Callable[[Record, KeyLayout, str], Sample | None]
Test = Callable[[Record, KeyLayout, str, Has], bool]
Groups = tuple[tuple[str, ...], ...]


class Shape(NamedTuple):
    keys: tuple[str, ...]
    """The shape is tried if one of these columns holds something."""
    read: ShapeReader
    takes: Groups = ()
    """The other columns that it reads: one of each group."""
    needs: Callable[[KeyLayout], Any] | None = None
    """A condition on the record's keys."""
    fits: Test | None = None
    """A condition on its values."""
    more_keys: Callable[[KeyLayout], tuple[str, ...]] | None = None
    """Columns that it reads, whose names follow a pattern."""


def _any(record: Record, keys: tuple[str, ...], has: Has) -> bool:
    return any(has(record.get(key)) for key in keys)


def _is_pair(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    has_chosen = key in CHOSEN_KEYS and type(record[key]) is not bool
    for side in layout.rejected:
        if (has_chosen or side != "rejected") and has(record[side]) and type(record[side]) is not bool:
            return True
    # Half a pair is an error, unless the record is whole without it.
    if is_flag(record[key]):
        return False
    return bool(layout.chosen and layout.rejected) or not _any(
        record, (*TURN_KEYS, *RESPONSE_KEYS, "text"), has
    )


def _is_structured(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    return isinstance(loose_json(record[key]), (list, dict))


def _is_responses(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    stored, reply = record.get("input"), record.get("output")
    is_request = has(record.get("instructions")) or ("output" not in record and has(record.get("model")))
    if not ((is_request and has(stored)) or holds_turns(stored) or holds_turns(reply)):
        return False
    if _any(record, ("instruction", *PROMPT_KEYS[:-1]), has):
        return False
    return not has(stored) or not any(has(record[name]) for name in layout.answers if name != "output")


def _only_checks_answer(layout: KeyLayout) -> bool:
    return "prompt" in layout.names and set(layout.answers) <= {"answer", "solution"}


def _is_answered(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    """Beside a prompt made of messages, RL data keeps the answer that the reward checks: it is no turn."""
    return not holds_turns(record["prompt"]) or any(holds_turns(record[name]) for name in layout.answers)


def _is_lone_question(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    """Prose under an unknown key may be the answer, and is not to be passed over."""
    others = layout.names - {*PROMPT_KEYS, "system", "system_prompt", "tools", "history", "context"}
    if has(record.get("text")):
        return False
    return not any(isinstance(record[name], str) and " " in record[name] for name in others)


def _is_embedding(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    return any(has(record[name]) and holds_passages(record[name]) for name in passage_keys(layout))


def _value(test: Callable[[Any], bool]) -> Test:
    return lambda record, layout, key, has: test(record[key])


def _each(*keys: str) -> Groups:
    return tuple((key,) for key in keys)


MEDIA = _each(*MEDIA_KEYS, *SIZE_COLUMNS)
EXTRAS = (SYSTEM_KEYS, *MEDIA, *_each(*TOOL_KEYS, *SETTING_KEYS, FIELD_REASONING))
CONTEXT = (*EXTRAS, (*TURN_KEYS, "instruction", *PROMPT_KEYS), ("history",))
_BESIDE_TURNS = (tuple(key for key in SYSTEM_KEYS if key != "system_prompt"), *EXTRAS[1:])
_ANSWERED = (*EXTRAS, RESPONSE_KEYS, REASONING_KEYS, ("history",))
_REJECTED_MEDIA = _each("rejected_images", "rejected_videos", "rejected_audios")

INPUT_IDS = Shape(("input_ids",), tokenized.input_ids)
_PAIR_IDS = Shape(tokenized.CHOSEN_ID_KEYS, tokenized.pair_ids, fits=_value(tokenized.holds_ids))
_COMPLETION_IDS = _PAIR_IDS._replace(
    keys=tokenized.COMPLETION_ID_KEYS,
    read=tokenized.completion_ids,
    # Beside a prompt that is only there as text, they are not the whole sequence.
    needs=lambda layout: not layout.prompts or any(key in layout.names for key in tokenized.PROMPT_ID_KEYS),
)
_TOKENS = _PAIR_IDS._replace(
    keys=("tokens",), read=tokenized.input_ids, needs=lambda layout: "text" not in layout.names
)
TOKEN_SHAPES = (INPUT_IDS, _PAIR_IDS, _COMPLETION_IDS, _TOKENS)
_PAIR = Shape(
    (*CHOSEN_KEYS, *REJECTED_KEYS),
    pairs.preference,
    (*CONTEXT, CHOSEN_KEYS, REJECTED_KEYS, *_REJECTED_MEDIA),
    fits=_is_pair,
)
_CHAT = Shape(TURN_KEYS, shapes.chat, _BESIDE_TURNS)
_RESPONSES = Shape(
    ("input", "output"),
    calls.responses,
    (*EXTRAS, *_each("instructions", "input", "output")),
    fits=_is_responses,
)
_ALPACA = Shape(
    ("instruction",), shapes.alpaca, (*_ANSWERED, ALPACA_INPUT_KEYS), lambda layout: layout.answers
)
_EXCHANGE = Shape(PROMPT_KEYS, shapes.prompt_completion, _ANSWERED)
_PROMPT = Shape(("instruction", "prompt"), shapes.prompt_only, CONTEXT)
TEXT = Shape(("text",), shapes.text, MEDIA)
_XLAM = Shape(
    ("answers",), shapes.xlam, (*CONTEXT, REASONING_KEYS), lambda layout: layout.prompts, _value(holds_calls)
)
_EMBEDDING = Shape(
    ANCHOR_KEYS, embeddings.embedding, needs=passage_keys, fits=_is_embedding, more_keys=passage_keys
)
_TRAJECTORY = Shape(("trajectory",), trajectories.trajectory, EXTRAS, fits=_value(holds_turns))
_SWE_AGENT = _TRAJECTORY._replace(
    keys=("history",),
    takes=(*EXTRAS, *_each("trajectory", "info", "replay_config")),  # These repeat the steps and the prompts.
    needs=lambda layout: layout.names.isdisjoint((*PROMPT_KEYS, *RESPONSE_KEYS, "instruction", "text")),
)
_ATIF = Shape(
    ("steps",), trajectories.atif, (*EXTRAS, ("agent",)), fits=lambda record, *_: trajectories.is_atif(record)
)
_CLAUDE_CODE = Shape(("events",), trajectories.claude_code, EXTRAS, fits=_value(trajectories.holds_events))
_SPAN = Shape(SPAN_KEYS, calls.span, (*EXTRAS, *_each(*SPAN_KEYS, *SPAN_EXTRAS)))


def _empty_instruction(record: Record, layout: KeyLayout, key: str, has: Has) -> bool:
    return isinstance(said := record.get("instruction"), str) and not said


SHAPES = (
    INPUT_IDS,
    _PAIR_IDS,
    _COMPLETION_IDS,
    _PAIR,
    _CHAT._replace(keys=TURN_KEYS[:2]),
    _CHAT._replace(keys=TURN_KEYS[2:], fits=_is_structured),  # These are also common names for prose.
    _ALPACA,
    _EMBEDDING._replace(
        keys=("input",),
        needs=lambda layout: "model" in layout.names and not passage_keys(layout),
        fits=lambda record, *_: calls.is_embeddings_request(record),
    ),
    _RESPONSES,
    _ALPACA._replace(keys=("input",), needs=lambda layout: layout.answers, fits=_empty_instruction),
    _EXCHANGE._replace(needs=lambda layout: layout.answers and not _only_checks_answer(layout)),
    _EXCHANGE._replace(
        needs=lambda layout: layout.answers and _only_checks_answer(layout), fits=_is_answered
    ),
    _EXCHANGE._replace(
        keys=RESPONSE_KEYS,
        needs=lambda layout: layout.prompts,
        fits=lambda record, layout, key, has: not _any(record, layout.prompts, has),
    ),
    _XLAM,
    _EMBEDDING,
    _SWE_AGENT,
    _TRAJECTORY,
    _ATIF,
    _CLAUDE_CODE,
    _SPAN,
    _SPAN._replace(keys=("attributes",), fits=_value(lambda value: filled(lookup(value, SPAN_KEYS[0])))),
    _PROMPT,
    _PROMPT._replace(keys=("input",), fits=_empty_instruction),
    _PROMPT._replace(keys=PROMPT_KEYS[1:-1], fits=_is_lone_question),
    _TOKENS,
)
"""In the order in which they are tried. A request that wraps one of them comes next, and `TEXT` last."""

NAMED = {
    **dict.fromkeys(("openai", "anthropic", "bedrock", "llama-factory", "langchain", "xtuner"), _CHAT),
    **dict.fromkeys(
        ("sharegpt", "llava"), _CHAT._replace(keys=("conversations", "conversation", "messages"))
    ),
    "gemini": _CHAT._replace(keys=("contents", "messages")),
    "ms-swift": _PAIR._replace(keys=(*TURN_KEYS, "instruction", *PROMPT_KEYS), read=pairs.ms_swift),
    "responses": _RESPONSES,
    "opentelemetry": _SPAN._replace(keys=(*SPAN_KEYS, "attributes")),
    "trajectory": _SWE_AGENT._replace(keys=("history", "trajectory")),
    "atif": _ATIF,
    "claude-code": _CLAUDE_CODE,
    "alpaca": _ALPACA,
    "prompt-completion": _EXCHANGE,
    "prompt-only": _PROMPT._replace(keys=(*PROMPT_KEYS, "instruction", *TURN_KEYS)),
    "xlam": _XLAM,
    "preference": _PAIR,
    "embedding": _EMBEDDING._replace(keys=(*ANCHOR_KEYS, "input")),
    "text": TEXT,
    "input_ids": INPUT_IDS,
}
"""What each name of `--format` reads, apart from `batch` and `kto`, which wrap another shape."""
