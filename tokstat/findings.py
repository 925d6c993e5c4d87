"""Every finding that tokstat can report. The codes are stable; docs/findings.md lists them."""

import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Severity = Literal["error", "warning", "info"]
Action = Literal["shorten", "filter", "repair", "configure", "supply"]
"""The kind of cure. The records are made to fit a limit, left out, or changed where they are stored; a
setting of tokstat or of the trainer is changed; or the fault is no record's, and more data is needed."""


class Remedy(NamedTuple):
    action: Action
    advice: str
    """The same for people. No code reads it."""
    trainer_options: Mapping[str, Any] = {}
    """The trainer's options to change, each with its new value, or None where that depends on the data."""
    changes_lengths: bool = False
    """With these options the text is another, so a limit can be chosen only after counting again."""

    def as_cause(self) -> str:
        """For a check that finds its own remedy: a finding's cause is all that reaches the report."""
        return json.dumps(self, ensure_ascii=False)


class Kind(NamedTuple):
    severity: Severity
    """A record with an error is not counted."""
    title: str
    action: Action
    advice: str
    blocking: bool = False
    """It ruins a run, so it fails `check` unless `--ignore` names it."""

    @property
    def remedy(self) -> Remedy:
        """The usual one. A trainer can name a better one, with its own options."""
        return Remedy(self.action, self.advice)


class Finding(NamedTuple):
    """One record's case of a kind of finding."""

    code: str
    message: str
    """What was seen in this record. No code reads it."""
    flags: tuple[str, ...] = ()
    """The arguments with which tokstat would read the record rightly, as in `("--field", "text=body")`."""
    cause: str = ""
    """Chooses among the remedies of a code that has several: see `CAUSES`."""


KINDS: dict[str, Kind] = {
    "invalid_record": Kind("error", "Invalid record", "filter", "Fix these records, or drop them."),
    "unknown_part": Kind(
        "error",
        "Unknown content part",
        "filter",
        "Convert the part to text, an image, a video or audio, or remove it.",
    ),
    "template_error": Kind(
        "error",
        "The chat template refused the record",
        "filter",
        "Fix the record, or pass another --chat-template.",
    ),
    "tokenizer_error": Kind(
        "error", "The tokenizer refused the text", "filter", "Training would fail here too: repair the text."
    ),
    "media_error": Kind(
        "error",
        "Media could not be counted",
        "configure",
        "Check --media-root and --processor; for URLs and absent files pass --assume-image-size, "
        "--assume-video-size or --assume-audio-seconds.",
    ),
    "trainer_stops": Kind(
        "error",
        "The trainer would stop at the record",
        "filter",
        "Repair these records, with `tokstat convert` if their shape is the cause, or drop them.",
    ),
    "trainer_skips": Kind(
        "error",
        "The trainer leaves the record out for its shape",
        "configure",
        "Fix the record, or the dataset's columns.",
    ),
    "too_few_examples": Kind("error", "Too few examples for the trainer", "supply", "Add examples."),
    "damaged_file": Kind("error", "Part of a file is unread", "supply", "Download or export the file again."),
    "lost_turn": Kind(
        "warning",
        "A turn renders as nothing",
        "repair",
        "The model never sees these words. Store the turn with a role that the template knows, and with "
        "its content as one string, or train with a template that renders it.",
        blocking=True,
    ),
    "printed_parts": Kind(
        "warning",
        "Content parts are printed as a Python list",
        "repair",
        "The model would learn the brackets and keys too. Store the content as one string.",
    ),
    "dropped_content": Kind(
        "warning",
        "Content never reaches the model",
        "configure",
        "Remove it from the data, or train with a template that renders it. TRL's `qwen3_training.jinja` "
        "renders tools, calls and every turn's reasoning; --chat-template counts with such a file.",
    ),
    "uncounted_content": Kind(
        "warning",
        "Content that this method leaves out",
        "configure",
        "Pass a --model that has a chat template.",
    ),
    "unread_column": Kind(
        "warning",
        "Column not read",
        "configure",
        "If the model is to see it, name it with --field. If it is only metadata, nothing is wrong.",
    ),
    "empty_content": Kind("warning", "Empty content", "filter", "Fill or remove the empty turns."),
    "no_assistant_turn": Kind(
        "warning",
        "No assistant turn",
        "filter",
        "There is nothing to learn from; fine for prompts, not for fine-tuning.",
    ),
    "role_order": Kind(
        "warning",
        "Roles out of order",
        "filter",
        "Drop these records, or merge or reorder their turns by hand.",
    ),
    "normalised_role": Kind(
        "warning",
        "Role name normalised",
        "repair",
        "Rename the role in the data: a trainer passes it to the template as it is.",
    ),
    "reshaped": Kind(
        "warning",
        "Reshaped for the template",
        "repair",
        "The template refuses the record as it is stored, so a trainer would stop, and this count is an "
        "estimate. Store the records in the form that the template takes.",
    ),
    "special_token": Kind(
        "warning",
        "Special token in content",
        "filter",
        "The model reads it as a control token: escape or remove it.",
    ),
    "broken_tool_arguments": Kind(
        "warning", "Tool arguments are not JSON", "filter", "Repair or drop the call."
    ),
    "undefined_tool": Kind(
        "warning", "Call to an undefined tool", "filter", "Add the tool to the record's `tools`."
    ),
    "orphan_tool_result": Kind(
        "warning", "Tool result with no call", "filter", "Add the call, or remove the result."
    ),
    "unbalanced_think": Kind(
        "warning",
        "Unbalanced think tags",
        "filter",
        "A tag that is never closed means that the reasoning was cut off: finish it or drop the record. "
        "Delete a closing tag too many: a template may throw away the text between the two.",
    ),
    "duplicate": Kind("warning", "Exact duplicate", "filter", "Keep one copy of each."),
    "leaked": Kind(
        "warning",
        "Evaluation prompt in the data",
        "filter",
        "Drop them with `tokstat filter --against FILE`.",
    ),
    "identical_pair": Kind(
        "warning", "Chosen and rejected are identical", "filter", "Drop the pair: it has no signal."
    ),
    "glued_records": Kind(
        "warning", "Several records on one line", "repair", "Put a newline between the records."
    ),
    "lone_surrogate": Kind("warning", "Broken Unicode, counted as U+FFFD", "filter", "Repair the text."),
    "over_context": Kind(
        "warning", "Longer than the model's context", "shorten", "Shorten, split or drop these records."
    ),
    "unknown_tokens": Kind(
        "warning",
        "Text that the tokenizer cannot spell",
        "filter",
        "The model never sees this text, which only looks short. Choose a model that knows the script.",
    ),
    "trainer_drops": Kind(
        "warning", "Dropped by the trainer", "shorten", "Raise its limit, or shorten the records."
    ),
    "trainer_cuts": Kind(
        "warning", "Cut by the trainer", "shorten", "Raise its limit, or shorten the records."
    ),
    "nothing_trained": Kind(
        "warning", "Nothing to train", "shorten", "The limit leaves only the prompt: raise it.", blocking=True
    ),
    "never_stops": Kind(
        "warning",
        "The model will not stop",
        "configure",
        "Make the token that ends a reply the model's EOS, in the tokenizer and in generation_config.json, "
        "or train with a template that ends replies with the EOS.",
        blocking=True,
    ),
    "end_of_turn_cut": Kind(
        "warning", "The end-of-turn token is cut", "shorten", "The model learns not to stop: raise the limit."
    ),
    "end_of_turn_untrained": Kind(
        "warning",
        "The end-of-turn token is not trained",
        "configure",
        "The model does not learn to stop. Use a template whose generation tags include the end of the turn.",
        blocking=True,
    ),
    "reply_untrained": Kind(
        "warning",
        "The prompt is trained, and no reply is",
        "repair",
        "The mask seems to be inverted. Give the replies their labels, and set those of the prompts to -100.",
        blocking=True,
    ),
    "negative_label": Kind(
        "warning",
        "Labels are masked with another number than -100",
        "repair",
        "They are counted as masked, but the loss of transformers stops at them. Use -100, unless your loss "
        "has this number as its ignore_index.",
    ),
    "labels_shifted": Kind(
        "warning",
        "The labels are shifted",
        "repair",
        "A transformers model shifts them itself, and would learn to skip a token: do not shift them.",
        blocking=True,
    ),
    "padding_trained": Kind(
        "warning", "Padding is trained", "repair", "Set the labels of the padding to -100.", blocking=True
    ),
    "unknown_id": Kind(
        "warning",
        "An id is outside the vocabulary",
        "configure",
        "Another tokenizer made these ids. Pass that one as --model, or tokenize the data again.",
        blocking=True,
    ),
    "header_cut": Kind(
        "warning", "A prompt is cut before its assistant header", "shorten", "Raise the limit."
    ),
    "double_bos": Kind(
        "warning",
        "Two BOS tokens",
        "repair",
        "Remove the BOS from the text, or tokenize it with add_special_tokens=False: the tokenizer adds one.",
        blocking=True,
    ),
    "double_eos": Kind(
        "warning",
        "Two end tokens",
        "repair",
        "One is in the data, and another is added. Pass the messages in the place of their rendering, or "
        "let the text end with its EOS and no newline.",
    ),
    "ends_in_cue": Kind(
        "warning",
        "A trained text ends in the cue for a reply",
        "repair",
        "The model learns an empty reply. Render with add_generation_prompt=False.",
    ),
    "foreign_markers": Kind(
        "warning",
        "Another model's chat format",
        "repair",
        "The model will be served with other markers. Store messages, or render them with its own template.",
    ),
    "prompt_not_prefix": Kind(
        "warning",
        "Training does not begin as the prompt does",
        "configure",
        "The model is trained on another context than it generates from. Store each reply with the reasoning "
        "that the cue opens, or use a template that begins a stored reply as it does the cue. If it will be "
        "served without thinking, say so, as in `--template-arg enable_thinking=false`.",
    ),
    "format_differs": Kind(
        "warning",
        "The trainer's format is not the model's template",
        "configure",
        "Choose the format that is this model's, or serve the model with the one that it is trained on.",
    ),
    "little_room": Kind(
        "warning", "The prompt leaves little room to generate", "configure", "Raise the limit."
    ),
    "media_truncated": Kind("warning", "The processor cuts the media short", "filter", "Split the clip."),
    "processor_crash": Kind(
        "warning",
        "The real processor would crash",
        "filter",
        "The nearest valid input was counted. Convert the media before training.",
    ),
    "loss_on_prompt": Kind(
        "info", "Prompts are trained too", "configure", "Unless that is meant, mask them."
    ),
    "already_rendered": Kind(
        "info",
        "Already in the model's chat format",
        "configure",
        "It is counted as it is. Keep its markers, and let no trainer apply the template to it again.",
    ),
    "assumed_media": Kind("info", "Media size assumed", "configure", "These counts are estimates."),
    "unattributed": Kind(
        "info",
        "Tokens without a label",
        "configure",
        "The total is exact, but the template rewrites this content.",
    ),
}

_NO_LABELS = Remedy(
    "repair",
    "Every label is -100, so the loss is zero or NaN. Fix the code that makes the mask: often the marker "
    "that it searches for is not in the ids, or the row was cut before its reply.",
)
_NO_REPLY = Remedy(
    "configure", "The mask leaves nothing, whatever the limit: check the roles and the messages' loss flags."
)
_NO_TEXT = Remedy("filter", "There is no text to train: fill or drop these records.")
_NO_END = Remedy(
    "repair",
    "Append the token that ends a turn to each reply, and train it. If the rows were cut at a limit, "
    "tokenize them again with a higher one.",
)
_UNTRAINED = {"labels": _NO_LABELS, "messages": _NO_REPLY, "strings": _NO_TEXT, "text": _NO_TEXT}
CAUSES: dict[str, Remedy] = {
    **{
        f"{code}:{origin}": remedy
        for code in ("nothing_trained", "trainer_drops")
        for origin, remedy in _UNTRAINED.items()
    },
    "trainer_stops:column_types": Remedy(
        "supply",  # Leaving out the one record would not help.
        "Store the column with one type, from the first record on. `tokstat convert` writes such a file.",
    ),
    "trainer_stops:features": Remedy(
        "supply",
        "List the files under one entry of the config, first the one that has every column and key. Or join "
        "them, with `tokstat convert FILE... -o ALL.jsonl`.",
    ),
    "damaged_file:empty": Remedy(
        "supply",
        "The step that wrote this file kept no record: see what it rejected, and why. Or leave the file out.",
    ),
    "trainer_stops:container": Remedy("supply", "Write it as JSONL, with `tokstat convert -o FILE.jsonl`."),
    "no_assistant_turn:alias": Remedy(
        "repair", "The trainer does not know these names for the roles. `tokstat convert` renames them."
    ),
    "no_assistant_turn:role": Remedy(
        "filter",
        "If one of these roles gives the replies, rename the roles to user and assistant by hand: tokstat "
        "cannot tell which is which. Otherwise drop these records.",
    ),
    "empty_content:calls": Remedy(
        "filter",
        "The model would learn to give an empty reply where it should call a tool. Train with a template "
        "that renders tool calls, or drop these records.",
    ),
    "dropped_content:role": Remedy(
        "repair", "Rename the role to one that the template knows, or train with a template that renders it."
    ),
    "trainer_stops:limit": Remedy("shorten", "Raise its limit, or shorten the records."),
    "never_stops:no_end": Remedy("repair", "Append the token that ends a turn to each reply, and train it."),
    "never_stops:labels": _NO_END,
    "never_stops:no_turns": _NO_END,
    "never_stops:no_control": Remedy(
        "repair",
        "No control token of this model occurs in these ids, so another tokenizer may have made them: pass "
        "that one as --model, or tokenize the data again. If this one did, end each reply with the EOS.",
    ),
    "labels_shifted:misaligned": Remedy(
        "repair",
        "A causal model takes one label for each id, at the same position. Join the prompt and the reply in "
        "input_ids, copy them to the labels, and set those of the prompt to -100.",
    ),
    "end_of_turn_cut:longest": Remedy(
        "supply",  # No filter can tell these rows from others without an end.
        "These rows were cut at a limit: tokenize them again with a higher one.",
    ),
    "end_of_turn_cut:labels": Remedy(
        "repair", "These rows seem to have been cut at a limit: tokenize them again with a higher one."
    ),
    "end_of_turn_untrained:labels": Remedy(
        "repair",
        "The model does not learn to stop. Give the end of each reply its label. If the pad token is the "
        "EOS, mask padding by position and not by id, or use another pad token.",
    ),
    "loss_on_prompt:labels": Remedy("repair", "Unless that is meant, set their labels to -100."),
    "loss_on_prompt:text": Remedy(
        "repair",
        "All of a text is trained. To mask the prompts, store messages, or a prompt and a completion.",
    ),
    "prompt_not_prefix:no_cue": Remedy(
        "repair", "The model will be served with a cue. Render the prompts with add_generation_prompt=True."
    ),
    "prompt_not_prefix:strings": Remedy(
        "repair",
        "The end of the prompt and the start of the completion make one token. Move the prompt's last space "
        "to the start of the completion, or end the prompt with a newline.",
    ),
}
"""By `CODE:CAUSE`, where a kind's usual remedy would not help."""


def remedy_for(key: str, usual: Remedy) -> Remedy:
    """`key` is `CODE:CAUSE`."""
    cause = key.partition(":")[2]
    return Remedy(*json.loads(cause)) if cause.startswith("[") else CAUSES.get(key, usual)


TRAINER_LOSSES = {"trainer_drops": "drops", "trainer_cuts": "cuts"}
"""The findings of records that a trainer does not keep whole, each with its verb."""

CONVERTED = (
    *("normalised_role", "reshaped", "printed_parts", "lost_turn", "glued_records", "double_bos"),
    *("template_error", "trainer_skips", "trainer_stops", "no_assistant_turn:alias"),
    "dropped_content:system",
)
"""The findings that `tokstat convert` repairs where it can, as `CODE` or as `CODE:CAUSE`."""

MIXED_SHAPES = "trainer_stops:mixed"
"""The key of a trainer's remedy for chats beside prompts with completions, if `convert` would refuse one of
the two. It has the options that let both in. Without any, the chats have to become prompts."""

FLAG = {code: 1 << bit for bit, code in enumerate(KINDS)}
"""Each code's bit in a record's set of findings. Never stored."""

Need = Literal["model", "context", "template", "trainer", "format", "evaluation"]
NEEDS: dict[Need, tuple[str, ...]] = {
    "model": (
        *("special_token", "unknown_tokens", "tokenizer_error"),
        *("unknown_id", "never_stops", "double_bos", "double_eos"),
    ),
    "context": ("over_context",),
    "template": (
        *("dropped_content", "lost_turn", "printed_parts", "reshaped", "template_error"),
        *("already_rendered", "foreign_markers", "ends_in_cue", "prompt_not_prefix"),
    ),
    "trainer": (
        *("trainer_stops", "trainer_skips", "trainer_drops", "trainer_cuts"),
        *("too_few_examples", "header_cut", "little_room"),
    ),
    "format": ("format_differs",),
    "evaluation": ("leaked",),
}
"""The findings that no record can have in a run that lacks one of these."""
