"""Steps on a draft: a Conversation that is still being read.

A draft may share its lists and messages with the record, so they are replaced and never changed in place.
Until `assemble` has run, content with media is a list of strings and MediaRefs, and `media` only tells
whether there is any.
"""

from tokstat.conversation import Conversation, Message
from tokstat.findings import Finding
from tokstat.samples import Side

_MAX_FINDINGS = 20


def saw(draft: Conversation, dialect: str) -> None:
    """A message, part or tool is not in OpenAI's dialect. The first such dialect names a chat's shape."""
    draft.stored_messages = None
    if draft.shape == "openai":
        draft.shape = dialect


def note(side: Side, code: str, message: str, flags: tuple[str, ...] = ()) -> None:
    """Adds a finding, unless the record has it already or has many of its kind."""
    found, finding = side.findings, Finding(code, message, flags)
    if finding not in found and (len(found) < _MAX_FINDINGS or all(one.code != code for one in found)):
        side.findings = (*found, finding)


def note_hidden_reasoning(draft: Conversation) -> None:
    note(draft, "dropped_content", "redacted or encrypted reasoning has no text to count")


def extend(draft: Conversation, messages: list[Message], stored: list[Message] | None) -> None:
    before, stored_before = draft.messages, draft.stored_messages
    if not before:
        draft.messages, draft.stored_messages = messages, stored
        return
    draft.messages = before + messages
    if stored is None or stored_before is None:
        draft.stored_messages = None
    elif stored is messages and stored_before is before:
        draft.stored_messages = draft.messages
    else:
        draft.stored_messages = stored_before + stored


def inherit(draft: Conversation, part: Conversation) -> None:
    """Takes over what was found while `part` of the conversation was read on its own."""
    for finding in part.findings:
        note(draft, finding.code, finding.message, finding.flags)
    draft.media, draft.estimate = draft.media or part.media, draft.estimate or part.estimate
    draft.template_args = draft.template_args or part.template_args
    if not draft.tools:
        draft.tools, draft.stored_tools = part.tools, part.stored_tools
