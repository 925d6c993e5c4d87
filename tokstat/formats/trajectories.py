"""The logs that agent frameworks write of one run."""

from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats.assemble import assemble
from tokstat.formats.draft import note
from tokstat.formats.layout import KeyLayout
from tokstat.formats.tools import add_tools
from tokstat.formats.turns import add_turns
from tokstat.formats.values import Record, as_list, as_object, lookup, loose_json, structure
from tokstat.text import plural


def trajectory(record: Record, layout: KeyLayout, key: str) -> Conversation:
    """Messages under OpenHands' `trajectory`, or SWE-agent's `history`."""
    draft = Conversation([], "trajectory")
    add_turns(draft, record[key], key)
    draft.stored_messages = None
    return assemble(draft, record, layout)


def is_atif(record: Record) -> bool:
    return str(record.get("schema_version")).upper().startswith("ATIF")


def atif(record: Record, layout: KeyLayout, key: str) -> Conversation:
    """Harbor's Agent Trajectory Interchange Format: a step is a turn, followed by its tools' results."""
    turns: list[Record] = []
    for stored in as_list(structure(record[key], key)):
        step = as_object(stored, f"an item of {key!r}")
        turns.append(
            {
                "role": "assistant" if step.get("source") == "agent" else step.get("source"),
                "content": step.get("message") or "",
                "reasoning_content": step.get("reasoning_content") or None,
                "tool_calls": step.get("tool_calls") or None,
            }
        )
        for result in as_list(lookup(step, "observation.results") or []):
            content, call_id = lookup(result, "content"), lookup(result, "source_call_id")
            turns.append({"role": "tool", "content": content or "", "tool_call_id": call_id})
    draft = Conversation([], "atif")
    add_turns(draft, turns, key)
    add_tools(draft, lookup(record, "agent.tool_definitions"), "agent.tool_definitions")
    draft.stored_messages = None
    return assemble(draft, record, layout)


def holds_events(stored: Any) -> bool:
    events = loose_json(stored)
    return isinstance(events, list) and any(map(_is_turn_event, events))


def _is_turn_event(event: Any) -> bool:
    return (
        isinstance(event, dict)
        and event.get("type") in ("user", "assistant")
        and isinstance(event.get("message"), dict)
    )


def claude_code(record: Record, layout: KeyLayout, key: str) -> Conversation:
    """A session log. Each block of a reply is an event of its own, with the reply's id."""
    events = list(filter(_is_turn_event, as_list(structure(record[key], key))))
    if not events:
        raise RecordError(f"{key!r} has no event of the type user or assistant")
    # A subagent's turns are another conversation, unless the log is that subagent's.
    own = [event for event in events if not event.get("isSidechain")] or events
    turns: list[Record] = []
    replies: dict[str, Record] = {}
    for event in own:
        message = event["message"]
        turn = {"role": event["type"], "content": list(as_list(message.get("content") or ""))}
        reply_id = message.get("id") if event["type"] == "assistant" else None
        earlier = replies.setdefault(reply_id, turn) if isinstance(reply_id, str) else turn
        if earlier is turn:
            turns.append(turn)
        else:
            earlier["content"] += turn["content"]
    draft = Conversation([], "claude-code")
    add_turns(draft, turns, key)
    if skipped := len(events) - len(own):
        note(
            draft, "dropped_content", f"{plural(skipped, 'event')} of subagents belong to other conversations"
        )
    draft.stored_messages = None
    return assemble(draft, record, layout)
