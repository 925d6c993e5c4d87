"""How TRL reads and renders a record."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokstat.conversation import Conversation, MediaRef, Message
from tokstat.errors import RecordError
from tokstat.findings import Finding
from tokstat.formats.refs import read_item
from tokstat.render import RenderSetup, open_template
from tokstat.samples import Document, Pair, Sample
from tokstat.segments import COMPLETION, LABEL, SPLIT, TEMPLATE, Piece, Segments, content_code
from tokstat.text import excerpt
from tokstat.trainers.base import fatal
from tokstat.trainers.completions import exchange, reply_pieces
from tokstat.trainers.pieces import Flagged, common_start, flag, with_pieces, with_special
from tokstat.trainers.records import (
    StoredRow,
    as_mapping,
    as_stored,
    column,
    decoded,
    message_list,
    text_column,
)
from tokstat.trainers.tokenized import read_tokenized
from tokstat.trainers.trl.options import TrlOptions

_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_ROLES = ("system", "user", "assistant", "tool")
_SIDES = ("chosen", "rejected")
_MIXED = "TRL cannot join a string and a list of messages. Store both in one form"
_UNREAD_SYSTEM = Finding("dropped_content", "TRL does not read the column 'system'", cause="system")


def layout_of(record: StoredRow) -> str:
    if "input_ids" in record:
        return "token ids"
    if "prompt" in record:
        return "a prompt as messages" if isinstance(record["prompt"], list) else "a prompt as a string"
    return "messages" if isinstance(record.get("messages") or record.get("conversations"), list) else "text"


class TrlReader:
    """A record's columns decide how TRL renders it, so each side comes out `rendered`."""

    def __init__(self, options: TrlOptions, setup: RenderSetup) -> None:
        self._options, self._count = options, setup.count
        self._bos, self._special = setup.named_tokens.get("bos_token"), (setup.prefix, setup.suffix)
        self._template = open_template(setup, options.templates, options.arguments)
        readers = {"sft": self._sft, "dpo": self._pair, "kto": self._kto, "reward": self._scored}
        self._read = self._prompt if options.generates else readers[options.command]

    def read(self, record: Any) -> Sample:
        record, columns = as_mapping(record), self._options.columns
        if columns is not None:
            record = {key: record.get(key) for key in columns}
        for name in self._options.null_columns:
            if name not in record:
                record = {**record, name: None}
        sample = self._read(record)
        if "labels" in record and self._options.reads_labels and isinstance(sample, Conversation | Document):
            self._check_labels(sample, record["labels"])
        return sample

    def _check_labels(self, side: Conversation | Document, labels: Any) -> None:
        """TRL makes no labels of its own for a dataset that has such a column."""
        assert side.rendered
        size = side.rendered.length(self._count)
        if not (isinstance(labels, list) and len(labels) == size and all(type(one) is int for one in labels)):
            raise fatal(
                "TRL takes its 'labels' for those of its tokens, which they are not. Rename the column"
            )
        side.estimate = True  # Its mask is not followed.

    def _sft(self, record: StoredRow) -> Sample:
        options, layout = self._options, layout_of(record)
        if options.layout == "text" and options.text_field in record and "messages" in record:
            layout = layout_of({**record, "messages": None})  # TRL removes that column from texts.
        if layout != (options.layout or layout):
            if layout == "text" and record.get(options.text_field) is None:
                layout = f"no list of messages and no prompt (its columns are {excerpt(', '.join(record))})"
            raise fatal(f"it has {layout}, and TRL expects {options.layout}, as in the first record")
        if layout == "messages":
            messages = record.get("messages")
            if "conversations" in record and (messages is None or _is_sharegpt(record["conversations"])):
                return self._render(self._chat(_renamed(record["conversations"]), "sharegpt", record), record)
            return self._render(self._chat(message_list(messages, "messages"), "messages", record), record)
        if options.assistant_only and layout != "a prompt as messages":
            raise fatal("assistant_only_loss is on, and the record is no conversation")
        if layout == "token ids":
            wanted = ["completion_mask"] * options.completion_only + ["assistant_masks"]
            return read_tokenized(record, wanted)
        if layout == "text":
            text = text_column(record, options.text_field)
            pieces: list[Piece] = [
                (text.removesuffix(options.eos), LABEL["text"], ()),
                (options.eos, TEMPLATE, ()),
            ]
            return Document(text, "text", rendered=self._plain(pieces))
        if record.get("completion") is None:
            raise fatal(
                "it has a 'prompt', so TRL wants a 'completion'. To use 'messages', set columns: [messages]"
            )
        return self._completed(record, record["prompt"], [record["completion"]], "prompt-completion")[0]

    def _kto(self, record: StoredRow) -> Sample:
        if "chosen" in record and "rejected" in record:
            return self._pair(record)
        column(record, "label")
        prompt, completion = column(record, "prompt"), column(record, "completion")
        return self._completed(record, prompt, [completion], "prompt-completion")[0]

    def _pair(self, record: StoredRow) -> Sample:
        chosen, rejected = column(record, "chosen"), column(record, "rejected")
        if "prompt" in record:
            prompt = column(record, "prompt")
        else:
            prompt, chosen, rejected = _shared_start(chosen, rejected)
        return Pair(*self._completed(record, prompt, [chosen, rejected], "preference"))

    def _scored(self, record: StoredRow) -> Sample:
        """A reward model reads each side whole, and no prompt is rendered or tokenized alone."""
        for suffix in ("_ids", "_input_ids"):
            if all(side + suffix in record for side in _SIDES):
                return Pair(*(read_tokenized({"input_ids": record[side + suffix]}) for side in _SIDES))
        chosen, rejected = column(record, "chosen"), column(record, "rejected")
        prompt = column(record, "prompt") if "prompt" in record else None
        if any(type(one) is not type(chosen) for one in (rejected, chosen if prompt is None else prompt)):
            raise fatal(_MIXED)
        if isinstance(chosen, str):
            ends = [one.removesuffix(self._options.eos) for one in (chosen, rejected)]
            at = common_start(*ends) if prompt is None else 0
            rests = [chosen[at:], rejected[at:]]
            return Pair(*self._completed({}, prompt or chosen[:at], rests, "preference"))
        start = message_list(prompt, "prompt") if prompt else []
        wholes = [start + message_list(record[side], side) for side in _SIDES]
        columns = {key: record[key] for key in ("tools", "chat_template_kwargs") if key in record}
        sides = [self._render(self._chat(whole, "preference", columns), columns) for whole in wholes]
        for side in sides:
            side.completion_start = len(start) or len(_shared_start(*wholes)[0])
        return Pair(*sides)

    def _prompt(self, record: StoredRow) -> Sample:
        if name := self._options.prompt_column:
            turns = {"system": self._options.system_prompt, "user": text_column(record, name)}
            record = {
                "prompt": [
                    {"role": role, "content": text} for role, text in turns.items() if text is not None
                ]
            }
        if isinstance(prompt := column(record, "prompt"), str):
            rendered = self._plain([(prompt, content_code(0, "user"), ())])
            rendered.verbatim = True
            return Conversation([{"role": "user", "content": prompt}], "prompt-only", rendered=rendered)
        images = {key: record[key] for key in ("image", "images") if key in record}
        conversation = self._chat(message_list(prompt, "prompt"), "prompt-only", images)
        conversation.template_args = {"add_generation_prompt": True}
        return self._render(conversation, images)

    def _completed(
        self, record: StoredRow, prompt: Any, completions: Sequence[Any], shape: str
    ) -> list[Conversation]:
        """The prompt with each of its completions."""
        if any(isinstance(one, str) != isinstance(prompt, str) for one in completions):
            raise fatal(_MIXED)
        if isinstance(prompt, str):
            if _has_images(record):
                raise fatal("images beside a prompt that is a string are not followed. Store it as messages")
            asked: list[Piece] = [(prompt, content_code(0, "user"), ())]
            alone = self._plain(asked)
            return [
                exchange(prompt, one, shape, self._plain(asked + reply_pieces(one, self._options.eos), alone))
                for one in completions
            ]
        prompt = message_list(prompt, "prompt")
        sides = [self._chat(prompt + message_list(one, "completion"), shape, record) for one in completions]
        cued = self._chat(prompt, shape, record)
        cued.template_args = {**(cued.template_args or {}), "add_generation_prompt": True}
        text, wholes = self._template(cued).text, [*map(self._template, sides)]
        if _has_images(record):  # The collator tokenizes the completion apart.
            start = min(common_start(text, whole.text) for whole in wholes)
            wholes = [_split(whole, start) for whole in wholes]
        else:
            alone = self._wrapped(Segments.of([(text, TEMPLATE, ())]))
            wholes = [replace(self._wrapped(whole), prompt=alone) for whole in wholes]
        for side, whole in zip(sides, wholes, strict=True):
            side.completion_start, side.rendered = len(prompt), whole
        return sides

    def _chat(self, messages: list[Message], shape: str, record: StoredRow) -> Conversation:
        if len(record) == 1 and "messages" in record and not self._options.processor:
            return as_stored(messages, shape)
        tools, images = decoded(record.get("tools"), "'tools'"), self._images(record)
        arguments = record.get("chat_template_kwargs", {})
        release, has_images = self._options.release, _has_images(record)
        if has_images and release < (1, 21):  # The collators pass no tools.
            tools, arguments = None, {} if "messages" in record else arguments
        if release >= (1, 20):
            tools = tools or None
        keeps_texts = self._options.command == "rloo" and release < (1, 21) and not has_images
        if self._options.processor and not keeps_texts:
            messages = _as_parts(messages, len(images))
        conversation = as_stored(messages, shape, tools)
        if arguments is None:
            raise fatal("it has no 'chat_template_kwargs', and its dataset has that column. Store {} there")
        if not isinstance(arguments, dict):
            raise fatal(f"'chat_template_kwargs' is {excerpt(repr(arguments))}, not an object")
        conversation.template_args, conversation.media = arguments or None, images
        system = record.get("system")
        if isinstance(system, str) and system.strip() and conversation.messages[0]["role"] != "system":
            conversation.findings = (_UNREAD_SYSTEM,)
        return conversation

    def _images(self, record: StoredRow) -> tuple[MediaRef, ...]:
        if not _has_images(record):
            return ()
        if not self._options.processor:
            raise RecordError(
                "it has an image column, and the model has no processor. See --processor", "media_error"
            )
        stored = [record["image"]] if "image" in record else record["images"] or []
        if not isinstance(stored, list):
            raise fatal(f"'images' is {excerpt(repr(stored))}, not a list")
        return tuple(read_item("image", item) for item in stored if item is not None)

    def _plain(self, pieces: list[Piece], prompt: Segments | None = None) -> Segments:
        """Text that no template renders, between the tokenizer's special tokens."""
        bos = self._options.release >= (1, 21) and self._bos
        has_bos = bos and "".join(text for text, _, _ in pieces).startswith(bos)
        segments = Segments.of(pieces if has_bos else with_special(pieces, *self._special))
        segments.prompt = prompt
        return segments

    def _render(self, conversation: Conversation, record: StoredRow) -> Conversation:
        segments = self._template(conversation)
        conversation.rendered = segments if _has_images(record) else self._wrapped(segments)
        return conversation

    def _wrapped(self, chat: Segments) -> Segments:
        """Unlike a tokenizer, a processor adds special tokens to a rendered chat that lacks its BOS."""
        adds_tokens = self._options.processor and any(self._special)
        if adds_tokens and not (self._bos and chat.text.startswith(self._bos)):
            return with_pieces(chat, with_special(chat.pieces(), *self._special))
        return chat


def _has_images(record: StoredRow) -> bool:
    return "image" in record or "images" in record


def _split(segments: Segments, start: int) -> Segments:
    """Tokenize the text from `start` on apart."""
    pieces = flag(segments, [Flagged(start, len(segments.text), COMPLETION)]).pieces()
    for at, (text, code, fixed) in enumerate(pieces):
        if code & COMPLETION:
            pieces[at] = text, code | SPLIT, fixed
            break
    return with_pieces(segments, pieces)


def _is_sharegpt(turns: Any) -> bool:
    first = turns[0] if isinstance(turns, list) and turns else None
    return isinstance(first, dict) and "from" in first and "value" in first


def _renamed(turns: Any) -> list[Message]:
    """The keys are renamed, and the roles are not."""
    if not _is_sharegpt(turns):
        raise fatal("TRL reads 'conversations' only with 'from' and 'value'. Rename the column to 'messages'")
    turns = message_list(turns, "conversations")
    return [{_SHAREGPT_KEYS.get(key, key): value for key, value in turn.items()} for turn in turns]


def _shared_start(chosen: Any, rejected: Any) -> tuple[Any, Any, Any]:
    """The implicit prompt, and the rest of each side. A space before the difference is not the prompt's."""
    if type(chosen) is not type(rejected) or not isinstance(chosen, str | list) or not (chosen and rejected):
        raise fatal("'chosen' and 'rejected' must be two strings or two lists of messages, and not empty")
    shorter = min(len(chosen), len(rejected))
    at = next((at for at in range(shorter) if chosen[at] != rejected[at]), None)
    at = shorter - 1 if at is None else at - (chosen[at - 1] == " ")
    return chosen[:at], chosen[at:], rejected[at:]


def _as_parts(messages: list[Message], images: int) -> list[Message]:
    """The images go before the first user text that is stored as a string."""
    changed, waiting = [], images
    for message in messages:
        if (role := message.get("role")) not in _ROLES:
            raise fatal(f"with a processor, TRL refuses the role {excerpt(repr(role))}")
        if isinstance(content := message.get("content"), str):
            parts: list[dict[str, Any]] = [{"type": "text", "text": content}]
            if role == "user":
                parts, waiting = [{"type": "image"}] * waiting + parts, 0
            message = {**message, "content": parts}
        changed.append(message)
    lists = [one["content"] for one in changed if isinstance(one.get("content"), list)]
    kinds = [part.get("type") if isinstance(part, dict) else None for parts in lists for part in parts]
    if any(kind not in ("text", "image") for kind in kinds):
        raise fatal("a content part is neither text nor an image, and TRL loads no other")
    if (places := kinds.count("image")) != images:
        raise fatal(f"the messages have {places} image parts, and the image column has {images} items")
    return changed
