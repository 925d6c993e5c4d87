"""Every finding that tokstat can report. The codes are stable; docs/findings.md lists them."""

from typing import Literal, NamedTuple


class Kind(NamedTuple):
    severity: Literal["error", "warning", "info"]
    """An error's record was not counted."""
    title: str
    advice: str
    blocking: bool = False
    """It ruins a run, so it fails `check` unless `--ignore` names it."""


KINDS: dict[str, Kind] = {
    "invalid_record": Kind("error", "Invalid record", "Fix these records, or drop them."),
    "unknown_part": Kind(
        "error", "Unknown content part", "Convert the part to text, an image, a video or audio, or remove it."
    ),
    "template_error": Kind(
        "error", "The chat template refused the record", "Fix the record, or pass another --chat-template."
    ),
    "tokenizer_error": Kind(
        "error", "The tokenizer refused the text", "Training would fail here too: repair the text."
    ),
    "media_error": Kind(
        "error",
        "Media could not be counted",
        "Check --media-root and --processor; for URLs and absent files pass --assume-image-size, "
        "--assume-video-size or --assume-audio-seconds.",
    ),
    "trainer_stops": Kind(
        "error",
        "The trainer would stop at the record",
        "Fix these records, or drop them.",
    ),
    "trainer_skips": Kind(
        "error",
        "The trainer leaves the record out for its shape",
        "Fix the record, or the dataset's columns.",
    ),
    "too_few_examples": Kind("error", "Too few examples for the trainer", "Add examples."),
    "damaged_file": Kind("error", "Part of a file is unread", "Download or export the file again."),
    "lost_turn": Kind(
        "warning",
        "A turn renders as nothing",
        "The model never sees these words. Store the turn with a role that the template knows, and with "
        "its content as one string, or train with a template that renders it.",
        blocking=True,
    ),
    "printed_parts": Kind(
        "warning",
        "Content parts are printed as a Python list",
        "The model would learn the brackets and keys too. Store the content as one string.",
    ),
    "dropped_content": Kind(
        "warning",
        "Content never reaches the model",
        "Remove it from the data, or train with a template that renders it. TRL's `qwen3_training.jinja` "
        "renders tools, calls and every turn's reasoning; --chat-template counts with such a file.",
    ),
    "uncounted_content": Kind(
        "warning", "Content that this method leaves out", "Pass a --model that has a chat template."
    ),
    "unread_column": Kind(
        "warning",
        "Column not read",
        "If the model is to see it, name it with --field. If it is only metadata, nothing is wrong.",
    ),
    "empty_content": Kind("warning", "Empty content", "Fill or remove the empty turns."),
    "no_assistant_turn": Kind(
        "warning",
        "No assistant turn",
        "There is nothing to learn from; fine for prompts, not for fine-tuning.",
    ),
    "role_order": Kind("warning", "Roles out of order", "Merge or reorder the turns."),
    "normalised_role": Kind(
        "warning",
        "Role name normalised",
        "Rename the role in the data: a trainer passes it to the template as it is.",
    ),
    "reshaped": Kind(
        "warning",
        "Reshaped for the template",
        "The template refuses the record as it is stored, so a trainer would stop, and this count is an "
        "estimate. Store the records in the form that the template takes.",
    ),
    "special_token": Kind(
        "warning", "Special token in content", "The model reads it as a control token: escape or remove it."
    ),
    "broken_tool_arguments": Kind("warning", "Tool arguments are not JSON", "Repair or drop the call."),
    "undefined_tool": Kind("warning", "Call to an undefined tool", "Add the tool to the record's `tools`."),
    "orphan_tool_result": Kind("warning", "Tool result with no call", "Add the call, or remove the result."),
    "unbalanced_think": Kind(
        "warning",
        "Unbalanced think tags",
        "A tag that is never closed means that the reasoning was cut off: finish it or drop the record. "
        "Delete a closing tag too many: a template may throw away the text between the two.",
    ),
    "duplicate": Kind("warning", "Exact duplicate", "Keep one copy of each."),
    "leaked": Kind(
        "warning", "Evaluation prompt in the data", "Drop them with `tokstat filter --against FILE`."
    ),
    "identical_pair": Kind(
        "warning", "Chosen and rejected are identical", "Drop the pair: it has no signal."
    ),
    "glued_records": Kind("warning", "Several records on one line", "Put a newline between the records."),
    "lone_surrogate": Kind("warning", "Broken Unicode, counted as U+FFFD", "Repair the text."),
    "over_context": Kind(
        "warning", "Longer than the model's context", "Shorten, split or drop these records."
    ),
    "unknown_tokens": Kind(
        "warning",
        "Text that the tokenizer cannot spell",
        "The model never sees this text, which only looks short. Choose a model that knows the script.",
    ),
    "trainer_drops": Kind("warning", "Dropped by the trainer", "Raise its limit, or shorten the records."),
    "trainer_cuts": Kind("warning", "Cut by the trainer", "Raise its limit, or shorten the records."),
    "nothing_trained": Kind("warning", "Kept with nothing to train", "Raise the limit, or check the mask."),
    "end_of_turn_cut": Kind(
        "warning", "The end-of-turn token is cut", "The model learns not to stop: raise the limit."
    ),
    "end_of_turn_untrained": Kind(
        "warning", "The end-of-turn token is not trained", "The model does not learn to stop: check the mask."
    ),
    "header_cut": Kind("warning", "A prompt is cut before its assistant header", "Raise the limit."),
    "double_bos": Kind("warning", "Two BOS tokens", "Remove the BOS from the text: the tokenizer adds one."),
    "little_room": Kind("warning", "The prompt leaves little room to generate", "Raise the limit."),
    "media_truncated": Kind("warning", "The processor cuts the media short", "Split the clip."),
    "processor_crash": Kind(
        "warning",
        "The real processor would crash",
        "The nearest valid input was counted. Convert the media before training.",
    ),
    "loss_on_prompt": Kind("info", "Prompts are trained too", "Unless that is meant, mask them."),
    "assumed_media": Kind("info", "Media size assumed", "These counts are estimates."),
    "unattributed": Kind(
        "info", "Tokens without a label", "The total is exact, but the template rewrites this content."
    ),
}

FLAG = {code: 1 << bit for bit, code in enumerate(KINDS)}
"""Each code's bit in a record's set of findings. Never stored."""
