"""Writes a sample in the columns that TRL reads."""

from collections.abc import Collection

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats.codec import beside, renamed
from tokstat.formats.values import Record
from tokstat.formats.writers import MessagesWriter
from tokstat.samples import Sample
from tokstat.trainers.trl.options import TrlOptions

_DECIDING = ("prompt", "completion", "messages", "conversations", "input_ids")
"""TRL tells a dataset's layout by these columns, so no other column may have such a name."""


def write_record(options: TrlOptions, sample: Sample, columns: Record) -> Record:
    """In the layout of the first record, which TRL expects of all."""
    has_prompt = (options.layout or "").startswith("a prompt")
    trains_prompts = not (has_prompt or options.assistant_only)
    if trains_prompts and sample.sides[0].shape == "prompt-completion":
        raise RecordError(
            "only its completion is meant to be trained, but the data begins with chats, of which TRL "
            "trains the prompts too. Set assistant_only_loss: true, and convert again"
        )
    masks_prompts = has_prompt and options.completion_only and not options.assistant_only
    if masks_prompts and isinstance(sample, Conversation) and not sample.completion_start:
        raise RecordError(
            "TRL trains all of a chat, but not the prompt of a prompt and a completion, which this dataset "
            "has. Set assistant_only_loss: true, or convert the chats with --to prompt-completion"
        )
    record = MessagesWriter(splits_prompt=has_prompt, tools_as_text=True)(sample, columns)
    if options.layout == "a prompt as a string":
        for key in record.keys() & {"prompt", "completion", "chosen", "rejected"}:
            if len(record[key]) != 1 or record[key][0].keys() != {"role", "content"}:
                raise RecordError(
                    "it has several turns, and the first record's prompt is one string. "
                    "Pass --to prompt-completion to make lists of messages of all"
                )
            record[key] = record[key][0]["content"]
    if options.vision:
        record.setdefault("images", [])
    deciding = {key: columns.pop(key) for key in _DECIDING if key in columns}
    names = {"text": options.text_field, "prompt": options.prompt_column or "prompt"}
    return beside(renamed(record, names), deciding, _DECIDING)


def config_change(options: TrlOptions, path: str, written: Collection[str]) -> str:
    """TRL refuses `assistant_only_loss` for token ids, whose labels say the same."""
    return "assistant_only_loss: false" if options.assistant_only and "input_ids" in written else ""
