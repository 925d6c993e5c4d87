"""The dataset types without a chat template: `alpaca`, the user's format, `completion`, `input_output`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tokstat.conversation import Conversation
from tokstat.formats.codec import Codec, writing_as
from tokstat.formats.writers import WRITERS, write_alpaca
from tokstat.render import RenderSetup, open_renderer
from tokstat.samples import Document, TokenIds
from tokstat.segments import (
    CLOSER,
    COMPLETION,
    HEADER,
    LABEL,
    MARKED,
    SPLIT,
    TEMPLATE,
    Piece,
    Segments,
    content_code,
    turn_code,
)
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Spans, TokenSet
from tokstat.trainers import cuts
from tokstat.trainers.axolotl.limits import Limits
from tokstat.trainers.axolotl.options import Shared
from tokstat.trainers.base import Encoder, EncoderOpener, MaskRule, everything, fatal, marked
from tokstat.trainers.completions import exchange
from tokstat.trainers.config import Config
from tokstat.trainers.pieces import TextFormat, fill, parse_format, read_format, with_special
from tokstat.trainers.records import as_mapping, column, message_list, text_column
from tokstat.trainers.tokenized import read_tokenized

_MOST_ROWS_OF_A_DOCUMENT = 64
_ALPACA_OPENING = (
    "Below is an instruction that describes a task{}. "
    "Write a response that appropriately completes the request."
)
_ALPACA_STYLES = {
    "instruct": (
        "%s\n\n### Instruction:\n{instruction}\n\n",
        "### Input:\n{input}\n\n### Response:\n",
        "### Response:\n",
    ),
    "chat": ("SYSTEM: %s\nUSER: {instruction}\n", "{input}\nASSISTANT:", "ASSISTANT:"),
    "chatml": (
        "<|im_start|>system\n%s<|im_end|>\n<|im_start|>user\n{instruction}",
        "\n{input}<|im_end|>\n<|im_start|>assistant\n",
        "<|im_end|>\n<|im_start|>assistant\n",
    ),
    "phi": (
        "<|system|>\n%s<|end|>\n<|user|>\n{instruction}<|end|>",
        "{input}<|assistant|>",
        "\n<|assistant|>\n",
    ),
}
"""How a prompt starts, and how it ends with an input and without one."""
_TYPES = ("chat_template", "alpaca", "completion", "input_output", *map("alpaca:{}".format, _ALPACA_STYLES))


@dataclass(frozen=True)
class _Instructions:
    with_input: TextFormat
    without_input: TextFormat
    system_format: TextFormat = ()
    system: str = ""
    columns: tuple[str | None, str, str, str] = (None, "instruction", "input", "output")
    """Those of the system text, the instruction, the input and the response."""


def opener(entry: Config, shared: Shared) -> EncoderOpener:
    tokens, limits = shared.tokens, shared.limits
    if not tokens.get("eos_token"):
        raise shared.config.error("special_tokens", "needs an eos_token, since the tokenizer has none")
    mask = everything if shared.train_on_inputs else marked
    if isinstance(entry.get("type"), Mapping):
        return partial(_open_instructions, _own_format(entry.section("type")), tokens, limits, mask)
    kind = entry.choice("type", _TYPES, None) or entry.required("type")
    if kind == "completion":
        return partial(_open_documents, entry.text("field", "text"), tokens, limits)
    if kind == "input_output":
        return partial(_open_segments, limits, mask)
    start, with_input, without_input = _ALPACA_STYLES[kind.partition(":")[2] or "instruct"]
    form = _Instructions(
        parse_format(
            start % _ALPACA_OPENING.format(", paired with an input that provides further context")
            + with_input
        ),
        parse_format(start % _ALPACA_OPENING.format("") + without_input),
    )
    return partial(_open_instructions, form, tokens, limits, mask)


def _own_format(options: Config) -> _Instructions:
    system, instruction, given, output = (
        options.text(f"field_{name}", name) for name in ("system", "instruction", "input", "output")
    )
    return _Instructions(
        read_format(options, "format", "{instruction} {input} ", ("instruction", "input")),
        read_format(options, "no_input_format", "{instruction} ", ("instruction",)),
        read_format(options, "system_format", "{system}", ("system",)),
        options.text("system_prompt", ""),
        (system, instruction, given, output),
    )


class _Ending:
    """Special tokens as axolotl puts them around a response or a document."""

    def __init__(self, tokens: Mapping[str, str], setup: RenderSetup) -> None:
        self.bos, self._eos, self._suffix = tokens.get("bos_token", ""), tokens["eos_token"], setup.suffix
        eos, bos = map(tuple, setup.encode([self._eos, self.bos]))
        self._closing = setup.suffix + eos * (setup.suffix[-1:] != eos)
        self.strips_bos = bool(bos) and setup.prefix[:1] == bos

    def close(self, text: str, code: int, closer: int) -> list[Piece]:
        if not self._suffix and text.endswith(self._eos):
            return [(text.removesuffix(self._eos), code, ()), (self._eos, closer, ())]
        return [(text, code, ()), ("", closer, self._closing)]


def _open_instructions(
    form: _Instructions, tokens: Mapping[str, str], limits: Limits, mask: MaskRule, setup: RenderSetup
) -> Encoder:
    ending = _Ending(tokens, setup)
    system_key, instruction_key, input_key, output_key = form.columns
    reply, answered = turn_code(1, "assistant"), MARKED | COMPLETION

    def read(record: Any) -> Conversation:
        record = as_mapping(record)
        instruction, given = str(column(record, instruction_key)), str(record.get(input_key) or "")
        if system_key is None and output_key not in record:  # Only a format of the user's does without it.
            column(record, output_key)
        response = text_column(record, output_key) if record.get(output_key) else ""
        system = str(record.get(system_key, form.system) or "") if system_key else ""
        user = content_code(0, "user")
        pieces = fill(form.system_format, TEMPLATE, {"system": (system, LABEL["system"])}) if system else []
        fields = {"instruction": (instruction, user), "input": (given, user)}
        pieces += fill(form.with_input if given else form.without_input, TEMPLATE, fields)
        if pieces and pieces[-1][1] == TEMPLATE:
            pieces[-1] = pieces[-1][0], reply | HEADER | TEMPLATE, ()
        pieces = with_special(pieces, setup.prefix, setup.suffix) if any(piece[0] for piece in pieces) else []
        if response:
            text = response if setup.prefix else response.removeprefix(ending.bos)
            body = content_code(1, "assistant") | answered
            pieces.append(("", body | SPLIT, setup.prefix[ending.strips_bos :]))
            pieces += ending.close(text, body, reply | CLOSER | TEMPLATE | answered)
        asked = "\n".join(filter(None, [system, instruction, given]))
        return exchange(asked, response, "alpaca", Segments.of(pieces))

    def cut(batch: TokenBatch, trained: TokenSet, limit: int) -> cuts.Kept:
        """The prompt and the response are each cut to the limit as they are tokenized."""
        start = batch.total.copy()
        response = batch.spans(batch.codes & COMPLETION != 0)
        np.minimum.at(start, response.owner, response.start)
        first = np.minimum(start, limit)
        second = np.minimum(batch.total - start, limit - ending.strips_bos)
        kept = Spans.join(
            batch.ranges(0, first), batch.ranges(start, start + np.minimum(second, limit - first))
        )
        return limits.filter(trained, kept, first + second, limit)

    names = {"system": system_key or "system", "instruction": instruction_key, "input": input_key}
    codec = Codec(read, writing_as(write_alpaca, names | {"output": output_key}))
    return Encoder(codec, open_renderer(setup), mask, cut)


def _open_documents(key: str, tokens: Mapping[str, str], limits: Limits, setup: RenderSetup) -> Encoder:
    ending = _Ending(tokens, setup)

    def read(record: Any) -> Document:
        record = as_mapping(record)
        return Document("" if record.get(key, key) is None else text_column(record, key), "text")

    def render(side: Document) -> Segments:
        pieces = ending.close(side.text, LABEL["text"], TEMPLATE) if side.text else []
        return Segments.of(pieces and with_special(pieces, setup.prefix, ()))

    def cut(batch: TokenBatch, trained: TokenSet, limit: int) -> cuts.Kept:
        rows = cuts.slice_into_rows(batch, trained, limit).spans
        rows = rows.where(
            (rows.end - rows.start >= limits.shortest) & (rows.start < _MOST_ROWS_OF_A_DOCUMENT * limit)
        )
        return cuts.Kept(rows, batch.count(rows) == 0, sliced=True)

    return Encoder(Codec(read, writing_as(WRITERS["messages"], {"text": key})), render, everything, cut)


def _open_segments(limits: Limits, mask: MaskRule, setup: RenderSetup) -> Encoder:
    def read(record: Any) -> Document:
        parts = message_list(column(as_mapping(record), "segments"), "segments")
        if not all("label" in part for part in parts):
            raise fatal("a segment has no 'label'")
        pieces: list[Piece] = [
            (text_column(part, "text"), LABEL["text"] | SPLIT | MARKED * bool(part["label"]), ())
            for part in parts
        ]
        return Document("".join(piece[0] for piece in pieces), "text", rendered=Segments.of(pieces))

    return Encoder(Codec(read), open_renderer(setup), mask, limits.cut)


def open_tokenized(limits: Limits, setup: RenderSetup) -> Encoder:
    def read(record: Any) -> TokenIds:
        for key in ("labels", "attention_mask"):  # The collator stops at a null.
            if as_mapping(record).get(key) is None:
                raise fatal(f"it has no {key!r}, and its dataset has that column")
        return read_tokenized(as_mapping(record))

    return Encoder(Codec(read), open_renderer(setup), marked, limits.cut)
