"""The names of the columns that formats use, and which of them a record has."""

from collections.abc import Iterable

from tokstat.conversation import MODALITIES

TURN_KEYS = ("messages", "conversations", "conversation", "contents")
PARTNERS = {
    "prompt": "completion",
    "question": "answer",
    "query": "response",
    "problem": "solution",
    "input": "output",
}
PROMPT_KEYS = tuple(PARTNERS)
RESPONSE_KEYS = ("completion", "response", "output", "solution", "answer")
ALPACA_RESPONSE_KEYS = ("output", "response", "completion", "solution", "answer")
ALPACA_INPUT_KEYS = ("input", "context")
REASONING_KEYS = ("reasoning_content", "reasoning")
CHOSEN_KEYS = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
REJECTED_KEYS = ("rejected", "rejected_messages", "rejected_response", "non_preferred_output")
LABEL_KEYS = ("label", "kto_tag")

FIELD_TOOLS, FIELD_REASONING = "__tools", "__reasoning"
"""The columns under which these fields are added to a record."""
SYSTEM_KEYS = ("system", "system_prompt", "systeminstruction", "system_instruction")
TOOL_KEYS = ("tools", "functions", "tool_defs", "toolconfig", FIELD_TOOLS)
MEDIA_KEYS = tuple(key for kind in MODALITIES for key in (kind, f"{kind}s"))
SETTING_KEYS = ("chat_template_kwargs", "enable_thinking", "response_format")


class KeyLayout:
    """What follows from a record's keys alone. A file has few sets of keys, so each is worked out once.

    Each tuple holds the keys of one kind that the record has, best first.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)
        self.turns = self.present(TURN_KEYS)
        self.prompts = self.present(PROMPT_KEYS)
        self.answers = self.present(RESPONSE_KEYS)
        self.only_answer = self.answers[0] if len(self.answers) == 1 else None
        self.inputs = self.present(ALPACA_INPUT_KEYS)
        self.history = "history" in self.names
        self.reasoning = self.present(REASONING_KEYS)
        self.chosen = self.present(CHOSEN_KEYS)
        self.rejected = self.present(REJECTED_KEYS)
        self.labels = self.present(LABEL_KEYS)
        self.system = self.present(SYSTEM_KEYS)
        self.tools = self.present(TOOL_KEYS)
        self.media = self.present((*MEDIA_KEYS, *(f"rejected_{kind}s" for kind in MODALITIES)))
        self.settings = self.present(SETTING_KEYS)
        self.has_extras = bool(
            self.system or self.tools or self.media or self.settings or FIELD_REASONING in self.names
        )

    def present(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(key for key in keys if key in self.names)
