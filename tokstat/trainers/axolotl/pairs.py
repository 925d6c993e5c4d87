"""`rl: dpo`. axolotl turns a record into three strings, and TRL's trainer tokenizes them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokstat.conversation import Message
from tokstat.formats.codec import Codec, renamed
from tokstat.formats.edits import text_of
from tokstat.formats.values import Record
from tokstat.formats.writers import RecordWriter, cannot_hold, split_pair, write_alpaca
from tokstat.render import RenderChat, RenderSetup, open_renderer, open_template
from tokstat.samples import Pair, Sample, kind_of_sample
from tokstat.segments import LABEL, LABEL_BITS, TEMPLATE, Piece, Segments, content_code
from tokstat.text import excerpt
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Spans, TokenSet
from tokstat.trainers.axolotl.limits import Limits
from tokstat.trainers.axolotl.options import Shared
from tokstat.trainers.base import Encoder, EncoderOpener, fatal
from tokstat.trainers.completions import exchange, reply_pieces
from tokstat.trainers.config import Config
from tokstat.trainers.cuts import Kept, keep_first
from tokstat.trainers.pieces import TextFormat, fill, parse_format, read_format, with_special
from tokstat.trainers.records import StoredRow, as_mapping, as_stored, column, message_list, text_column

_ROLES = ("system", "user", "assistant", "tool")
_TURNS = {
    "chatml": ("<|im_start|>%s\n", "<|im_end|>", "\n"),
    "llama3": ("<|start_header_id|>%s<|end_header_id|>\n\n", "<|eot_id|>", ""),
}
"""A turn's header, its end, and what follows that."""
_PROMPT_COLUMNS = {
    "default": ("prompt", "input", "question", "instruction"),
    "argilla_chat": (),
    "icr": ("input",),
    "intel": ("question",),
    "prompt_pairs": ("prompt",),
    "ultra": ("prompt",),
}
_TYPES = (
    "chat_template.default",
    "chat_template.argilla_chat",
    "passthrough.default",
    *(f"{family}.{shape}" for family in _TURNS for shape in _PROMPT_COLUMNS),
)
_USER = content_code(0, "user")


class _Strings(NamedTuple):
    prompt: list[Piece]
    chosen: str
    rejected: str


Transform = Callable[[StoredRow], _Strings]


def opener(entry: Config, shared: Shared) -> EncoderOpener:
    if shared.limits.strategy == "truncate":
        shared.config.estimate("excess_length_strategy", "makes axolotl tokenize cut replies again")
    # The schema of a DPO dataset discards these.
    entry.ignore("chat_template* message_* roles field_* name")
    tokens, limits = shared.tokens, shared.limits
    if isinstance(entry.get("type"), Mapping):
        own = entry.section("type")
        formats = [
            read_format(
                own, f"{name}_format", f"{{{name}}}", (name, "system") if name == "prompt" else (name,)
            )
            for name in ("prompt", "chosen", "rejected")
        ]
        keys = [own.text(f"field_{name}", name) for name in ("system", "prompt", "chosen", "rejected")]
        return partial(
            _open, partial(_own_format, formats, keys), partial(_write_strings, keys), tokens, limits
        )
    kind = entry.text("type", "passthrough")
    kind += "" if "." in kind else ".default"
    if kind not in _TYPES:
        entry.choice("type", _TYPES, None)
    family, shape = kind.split(".")
    keys = ["system", next(iter(_PROMPT_COLUMNS[shape]), "prompt"), "chosen", "rejected"]
    write = _write_whole_sides if shape in ("argilla_chat", "ultra") else partial(_write_strings, keys)
    if family == "passthrough":
        return partial(_open, _passthrough, write, tokens, limits)
    if family in _TURNS:
        return partial(_open, partial(_fixed_format, family, shape), write, tokens, limits)
    if not shared.templates:
        raise shared.config.error("chat_template", "is not set, and the tokenizer has none")
    keys = [entry.text(f"field_{name}", name) for name in ("messages", "chosen", "rejected")]
    return partial(_open_templated, shared.templates, keys, shape == "argilla_chat", tokens, limits)


def _write_strings(keys: list[str], sample: Sample, columns: Record) -> Record:
    names = dict(zip(("system", "instruction", "chosen", "rejected"), keys, strict=True))
    record = write_alpaca(sample, columns)
    del record["input"]
    return renamed(record, names)


def _parts(sample: Sample) -> tuple[list[Message], list[Message], list[Message]]:
    if not isinstance(sample, Pair):
        raise cannot_hold("axolotl's DPO", kind_of_sample(sample))
    return split_pair(sample, "axolotl's DPO")


def _write_messages(keys: list[str], sample: Sample, columns: Record) -> Record:
    prompt, chosen, rejected = _parts(sample)
    return dict(zip(keys, (prompt, chosen[-1], rejected[-1]), strict=True))


def _write_whole_sides(sample: Sample, columns: Record) -> Record:
    prompt, chosen, rejected = _parts(sample)
    return {
        "prompt": "".join(map(text_of, prompt[:1])),
        "chosen": prompt + chosen,
        "rejected": prompt + rejected,
    }


def _passthrough(record: StoredRow) -> _Strings:
    prompt, chosen, rejected = (text_column(record, key) for key in ("prompt", "chosen", "rejected"))
    return _Strings([(prompt, _USER, ())], chosen, rejected)


def _own_format(formats: list[TextFormat], keys: list[str], record: StoredRow) -> _Strings:
    prompt, chosen, rejected = (str(column(record, key)) for key in keys[1:])
    fields = {"system": (str(record.get(keys[0]) or ""), LABEL["system"]), "prompt": (prompt, _USER)}
    fields |= {"chosen": (chosen, 0), "rejected": (rejected, 0)}
    pieces, *replies = (fill(form, TEMPLATE, fields) for form in formats)
    return _Strings(pieces, *map(_text, replies))


def _fixed_format(family: str, shape: str, record: StoredRow) -> _Strings:
    header, end, gap = _TURNS[family]
    keys = [key + "_response" * (shape == "default" and key not in record) for key in ("chosen", "rejected")]
    replies = [column(record, key) for key in keys]
    if shape in ("argilla_chat", "ultra"):
        turns = [message_list(reply, key) for reply, key in zip(replies, keys, strict=True)]
        if min(map(len, turns)) < 2:
            raise fatal("'chosen' and 'rejected' each need a user turn and a reply")
        replies = [column(side[1], "content") for side in turns]
    if candidates := _PROMPT_COLUMNS[shape]:
        system, prompt = (
            record.get("system"),
            column(record, next(filter(record.__contains__, candidates), candidates[-1])),
        )
    else:
        system, prompt = None, column(turns[0][0], "content")
    form = "".join(f"{header % role}{{{role}}}{end}{gap}" for role in ["system"] * bool(system) + ["user"])
    fields = {"system": (str(system), LABEL["system"]), "user": (str(prompt), _USER)}
    pieces = fill(parse_format(form + header % "assistant"), TEMPLATE, fields)
    return _Strings(pieces, f"{replies[0]}{end}", f"{replies[1]}{end}")


def _open_templated(
    templates: Mapping[str, str],
    keys: list[str],
    whole_sides: bool,
    tokens: Mapping[str, str],
    limits: Limits,
    setup: RenderSetup,
) -> Encoder:
    template, cued = (
        open_template(setup, templates, {**tokens, "add_generation_prompt": cue}) for cue in (False, True)
    )
    asked = {"role": "user", "content": "[[dummy_message]]"}

    def reply(stored: Any) -> str:
        """What the template adds for the reply, after a stand-in for the prompt."""
        last = stored[-1] if isinstance(stored, list) and stored else stored
        message = _message({"role": "assistant", "content": last} if isinstance(last, str) else last)
        text, cue = _rendered(template, [asked, message]).text, _rendered(cued, [asked]).text
        return text[len(cue) if cue and text.startswith(cue) else text.find(message["content"]) :].rstrip()

    def transform(record: StoredRow) -> _Strings:
        chosen, rejected = (column(record, key) for key in keys[1:])
        history = message_list(chosen, keys[1])[:-1] if whole_sides else column(record, keys[0])
        history = [{"role": "user", "content": history}] if isinstance(history, str) else history
        prompt = _rendered(cued, [*map(_message, message_list(history, keys[0]))])
        # Earlier replies are part of the prompt, so their turns must not be taken for the completion's.
        pieces = [(text, code & LABEL_BITS, fixed) for text, code, fixed in prompt.pieces()]
        return _Strings(pieces, reply(chosen), reply(rejected))

    write = _write_whole_sides if whole_sides else partial(_write_messages, keys)
    return _open(transform, write, tokens, limits, setup)


def _rendered(template: RenderChat, messages: list[Message]) -> Segments:
    return template(as_stored(messages, "preference"))


def _message(stored: Any) -> Message:
    if not (
        isinstance(stored, dict) and stored.get("role") in _ROLES and isinstance(stored.get("content"), str)
    ):
        raise fatal(
            f"a message needs a usual 'role' and a 'content' that is a string: {excerpt(repr(stored))}"
        )
    return {"role": stored["role"], "content": stored["content"]}


def _text(pieces: list[Piece]) -> str:
    return "".join(piece[0] for piece in pieces)


def _open(
    transform: Transform, write: RecordWriter, tokens: Mapping[str, str], limits: Limits, setup: RenderSetup
) -> Encoder:
    """`write` writes the columns that `transform` reads."""
    eos, prefix, suffix = tokens.get("eos_token", ""), setup.prefix, setup.suffix

    def read(record: Any) -> Pair:
        record = as_mapping(record)
        if "image" in record or "images" in record:
            raise fatal("axolotl's DPO with images is not followed. Count it with --trainer trl")
        pieces, *replies = transform(record)
        if not ((prompt := _text(pieces)) and all(replies)):
            raise fatal("the prompt or a reply is empty")
        wholes = [prompt + reply.removesuffix(eos) + eos for reply in replies]
        alone, *encoded = setup.encode([prompt, *replies, *wholes])
        first, sides = [*prefix, *alone, *suffix], []
        prompt_ids = Segments.of([("", _USER, (*first,))])
        for reply, apart, ids in zip(replies, encoded[:2], encoded[2:], strict=True):
            whole = [*prefix, *ids, *suffix]
            own = with_special(pieces + reply_pieces(reply, eos), prefix, suffix)
            if whole[: len(first)] != first:  # The prompt keeps its own tokens, and the reply loses as many.
                own = [("", _USER, (*first,)), ("", content_code(1, "assistant"), (*whole[len(first) :],))]
            rendered = Segments.of(own)
            # The length filter counts the prompt and the reply apart, without special tokens.
            rendered.prompt, rendered.judged_length = prompt_ids, len(alone) + len(apart)
            sides.append(exchange(prompt, reply, "preference", rendered))
        return Pair(*sides)

    def mask(batch: TokenBatch) -> Spans:
        return batch.ranges(batch.prompt_total, batch.total)

    def cut(batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
        judged = np.array([one.judged_length or 0 for one in batch.sequences], np.int64)
        kept = keep_first(batch, trained, limit).spans
        return limits.without_excess(kept, batch.prompt_total >= limit, judged, limit)

    return Encoder(Codec(read, write), open_renderer(setup), mask, cut)
