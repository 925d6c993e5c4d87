"""A record as LLaMA-Factory reads it, under its dataset's entry in dataset_info.json."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, MediaRef, Message
from tokstat.errors import RecordError, describe
from tokstat.findings import Finding
from tokstat.formats.refs import read_item
from tokstat.formats.values import as_list
from tokstat.formats.writers import SHAREGPT_TAGS
from tokstat.render.prompts.format import PromptFormat, Thinking
from tokstat.render.prompts.tools import MALFORMED
from tokstat.samples import Document, Pair, Sample
from tokstat.text import excerpt, plural
from tokstat.trainers.base import fatal, skipped
from tokstat.trainers.records import as_mapping, decoded

DEFAULT_COLUMNS = {
    "prompt": "instruction",
    "query": "input",
    "response": "output",
    "messages": "conversations",
}
COLUMN_NAMES = (*DEFAULT_COLUMNS, "history", "system", "tools", "images", "videos", "audios")
COLUMN_NAMES += ("chosen", "rejected", "kto_tag")
ROLE_TAGS = SHAREGPT_TAGS | {
    "role_tag": "role",
    "content_tag": "content",
    "user_tag": "user",
    "assistant_tag": "assistant",
}
_ROLES = {"user": "user", "assistant": "assistant", "observation": "tool", "function": "call"}
_CONTENT_COLUMNS = ("system", "tools", "history", "images", "videos", "audios")
_CONTENT_KEYS = ("tool_calls", "reasoning_content")


@dataclass(frozen=True)
class DatasetFormat:
    formatting: str = "alpaca"
    ranking: bool = False
    columns: Mapping[str, str] = field(default_factory=DEFAULT_COLUMNS.copy)
    tags: Mapping[str, str] = field(default_factory=SHAREGPT_TAGS.copy)
    lacks_system: bool = False
    """`system` is mapped to a column that the data does not have."""


class LlamaFactoryReader:
    """A conversation's `stored_tools` are the JSON text that the prompt format writes from."""

    def __init__(self, layout: DatasetFormat, stage: str, prompt: PromptFormat) -> None:
        self._layout, self._stage = layout, stage
        # A name that is not mapped is looked up as None, which no record has.
        self._column, self._tag = layout.columns.get, layout.tags.get
        self._system, self._messages, self._tools, self._kto_tag = map(
            self._column, ("system", "messages", "tools", "kto_tag")
        )
        self._system_tag = self._tag("system_tag")
        self._openai = layout.formatting == "openai"
        self._role_key, self._content_key = self._tag("role_tag"), self._tag("content_tag")
        self._roles = {self._tag(f"{tag}_tag"): role for tag, role in _ROLES.items()}
        self._media = [(kind, column) for kind in MODALITIES if (column := self._column(f"{kind}s"))]
        mapped = {*layout.columns.values()}
        unread = [*_CONTENT_COLUMNS, *["input"] * (layout.formatting == "alpaca")]
        self._unread = {column for column in unread if column not in mapped}
        self._media_columns = {column for _, column in self._media}
        self._media_kinds = {*MODALITIES} & {*prompt.media, *prompt.uncounted}
        self._calls = re.compile("(.*?)".join(map(re.escape, prompt.call_tags)), re.DOTALL)
        # Formats that put the system text into a user's turn take nothing but JSON as a call.
        self._thought = None if prompt.system_in != "own turn" else thought_pattern(prompt)

    def __call__(self, record: Any) -> Sample:
        try:
            return self._read(as_mapping(record))
        except MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else describe(error)
            if isinstance(error, KeyError) and error.args == (None,):
                cause = "the entry's `columns` or `tags` leave out a name that it needs"
            raise fatal(f"the record does not fit `formatting: {self._layout.formatting}`: {cause}") from None

    def _read(self, record: Mapping[Any, Any]) -> Sample:
        findings: list[Finding] = []
        if not self._unread.isdisjoint(record) and (lost := sorted(filter(record.get, self._unread))):
            findings.append(
                Finding("dropped_content", f"dataset_info.json does not map the column {lost[0]!r}")
            )
        system = record.get(self._system)
        if self._layout.formatting == "alpaca":
            turns = self._alpaca(record)
        else:
            system, turns = self._turns(record, system, findings)
        shape = self._layout.formatting
        if self._stage == "pt":
            if not isinstance(text := turns[0]["content"], str):
                raise fatal("its text is not a string")
            return Document(text, shape, findings=tuple(findings))

        replies = self._replies(record, turns)
        tools = record.get(self._tools) or ""
        # Arrow fills objects with the keys of other records, which one record cannot show.
        estimate = self._openai and (not isinstance(tools, str) or any("estimate" in one for one in turns))
        if self._openai:
            tools = tools if isinstance(tools, str) else json.dumps(tools, ensure_ascii=False)
            system = _with_thinking_switch(system, bool(tools))
        if not isinstance(tools, str):
            raise fatal("`tools` must be JSON in a string")
        messages = [{"role": "system", "content": system}, *turns] if system else turns
        for message in (*messages, *replies):
            if not isinstance(message["content"], str):
                raise fatal(f"a {message['role']} message's content is not a string")
            if message["role"] == "call":
                self._parse_calls(message)
        dialogue = Conversation(messages + replies[:1] if replies else messages, shape)
        if findings or estimate:
            dialogue.findings, dialogue.estimate = tuple(findings), estimate
        if not self._media_columns.isdisjoint(record):
            dialogue.media = self._find_media(record)
        if self._media_kinds:
            _check_tags(turns + replies[:1], dialogue.media)
        if tools:
            dialogue.tools, dialogue.stored_tools = parse_tools(tools), tools
        return Pair(dialogue, replace(dialogue, messages=messages + replies[1:])) if replies else dialogue

    def _alpaca(self, record: Mapping[Any, Any]) -> list[Message]:
        turns = []
        if isinstance(history := record.get(self._column("history")), list):
            for question, answer in history:
                turns += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        prompt, query = record.get(self._column("prompt")), record.get(self._column("query"))
        text = prompt + "\n" + query if prompt and query else prompt or query or ""
        turns.append({"role": "user", "content": text})
        if not self._layout.ranking and isinstance(reply := record.get(self._column("response")), str):
            turns.append({"role": "assistant", "content": reply})
        elif not self._layout.ranking and self._stage != "pt":
            raise skipped(f"it has no text in the response column {self._column('response')!r}")
        return turns

    def _turns(
        self, record: Mapping[Any, Any], system: Any, findings: list[Finding]
    ) -> tuple[Any, list[Message]]:
        """The system text and the other messages."""
        stored, role_key, content_key = record[self._messages], self._role_key, self._content_key
        if stored and (tag := stored[0][role_key]) is not None and tag == self._system_tag:
            system, stored = stored[0][content_key], stored[1:]
        elif self._layout.lacks_system and self._system not in record:
            raise fatal(
                f"it has no system turn, and the data lacks the column {self._system!r} that "
                "dataset_info.json maps as `system`"
            )
        turns: list[Message] = []
        reply_due = False
        for message in stored:
            role, content = self._roles.get(message[role_key]), message.get(content_key)
            turn = {"role": role, "content": content}
            if len(message) > 2:
                self._other_keys(message, turn, findings)
            is_reply = role == "assistant" or role == "call"
            more_results = self._openai and role == "tool" and turns and turns[-1]["role"] == "tool"
            if role is None and self._openai and message[role_key] != self._system_tag:
                raise fatal(f"the role {excerpt(repr(message[role_key]))} is none of the dataset's `tags`")
            if role is None or (is_reply != reply_due and not more_results):
                wanted = "a reply or a call" if reply_due else "a user's turn or an observation"
                raise skipped(f"it has the role {excerpt(repr(message[role_key]))} where {wanted} is due")
            turns.append(turn)
            reply_due = not is_reply
        while self._openai and turns and turns[-1]["role"] == "tool":
            turns.pop()
            reply_due = False
            findings.append(Finding("dropped_content", "tool results at the end of the record are left out"))
        if not turns or reply_due != self._layout.ranking:
            raise skipped(f"it must end in {'a prompt' if self._layout.ranking else 'a reply'}")
        return system, turns

    def _other_keys(self, message: Message, turn: Message, findings: list[Finding]) -> None:
        lost = [key for key in _CONTENT_KEYS if message.get(key)]
        if self._openai and "tool_calls" in lost and turn["role"] in ("assistant", "call"):
            functions = [call["function"] for call in message["tool_calls"]]
            lost = [*lost[1:], *["text beside its tool calls"] * bool(turn["content"])]
            turn.update(role="call", content=json.dumps(functions, ensure_ascii=False))
            if not all(isinstance(function["arguments"], str) for function in functions):
                turn["estimate"] = True
        findings += [Finding("dropped_content", f"a message's {what} is left out") for what in lost]

    def _replies(self, record: Mapping[Any, Any], turns: list[Message]) -> list[Message]:
        """The two of a pair. Otherwise none, since `turns` ends in the reply."""
        labelled = isinstance(record.get(self._kto_tag), bool)
        if labelled != (self._stage == "kto"):
            raise skipped(f"it has {'a' if labelled else 'no'} true or false in a `kto_tag` column")
        if not self._layout.ranking:
            return []
        pair = [record.get(self._column(side)) for side in ("chosen", "rejected")]
        if self._layout.formatting == "alpaca":
            if not all(isinstance(side, str) for side in pair):
                raise skipped("its chosen and rejected columns must both be text")
            return [{"role": "assistant", "content": side} for side in pair]
        replies = [side for side in pair if isinstance(side, dict)]
        if len(replies) < 2:
            raise skipped("its chosen and rejected columns must each be one message")
        return [
            {"role": self._roles[side[self._role_key]], "content": side[self._content_key]}
            for side in replies
        ]

    def _parse_calls(self, message: Message) -> None:
        """The calls are JSON, either inside tags or after the reasoning."""
        text, source = "", message["content"]
        if self._thought and (tagged := self._calls.search(source)):
            text, source = source.replace(tagged[0], ""), tagged[1]
        elif self._thought and (thought := self._thought.search(source)):
            text, source = thought[0], source.replace(thought[0], "")
        calls = [
            {"type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
            for call in as_list(decoded(source, "a function call"))
        ]
        message.pop("estimate", None)
        message.update(role="assistant", content=text, tool_calls=calls)

    def _find_media(self, record: Mapping[Any, Any]) -> tuple[MediaRef, ...]:
        refs = []
        for kind, column in self._media:
            items = [] if record.get(column) is None else as_list(record[column])
            if items and kind not in self._media_kinds:
                raise RecordError(
                    f"it has {kind} content, which this `template` does not take", "media_error"
                )
            refs += [read_item(kind, item) for item in items]
        return tuple(refs)


def _check_tags(turns: list[Message], media: tuple[MediaRef, ...]) -> None:
    texts = [turn["content"] for turn in turns if "<" in turn["content"]]
    for kind in MODALITIES if texts or media else ():
        tags = sum(text.count(f"<{kind}>") for text in texts)
        if tags != (items := sum(ref.kind == kind for ref in media)):
            raise fatal(f"it has {plural(tags, f'<{kind}> tag')} for {plural(items, f'{kind} file')}")


def thought_pattern(prompt: PromptFormat) -> re.Pattern[str]:
    thinking = prompt.thinking or Thinking()
    return re.compile(f"{re.escape(thinking.open)}.*?{re.escape(thinking.close)}", re.DOTALL)


@lru_cache(maxsize=256)
def parse_tools(stored: str) -> list[Any] | None:
    tools = decoded(stored or "[]", "`tools`")
    if len(tools) and not isinstance(tools, list):
        raise fatal("`tools` is not a JSON list")
    return tools or None


def _with_thinking_switch(system: str | None, has_tools: bool) -> str:
    """`formatting: openai` adds Nemotron's switch to the system text, whatever the model."""
    if has_tools:
        return system + "\n" if system else ""
    if system and re.search("detailed thinking o(n|ff)", system):
        return system
    return (system + "\n" if system else "") + "detailed thinking off"
