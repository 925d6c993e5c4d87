"""Records of a known length: `simple` counts a token for every four characters of a text."""

import json

from tests.support import chat, invoke, write_jsonl

SIMPLE = ("--tokenizer", "simple")


def text(tokens, mark="a"):
    return {"text": mark * 4 * tokens}


def sized(path, *lengths):
    """A file of records that all differ."""
    return write_jsonl(path, [text(tokens, chr(0x4E00 + at)) for at, tokens in enumerate(lengths)])


def thought(*lengths):
    """A conversation with this much reasoning in each reply."""
    record = chat(*["question", "answer"] * len(lengths))
    for turn, tokens in zip(record["messages"][1::2], lengths, strict=True):
        turn["reasoning_content"] = "abcd" * tokens
    return record


def judged(*args):
    """The exit code of `check`, and its rules by name. It counts with `simple` unless `args` name a model."""
    named = {"-m", "--tokenizer", "--trainer-config"}.intersection(args)
    result = invoke("check", *args, *(() if named else SIMPLE), "--json")
    return result.exit_code, {rule["rule"]: rule for rule in json.loads(result.stdout)["rules"]}


def refusal(*args):
    """The message of a command that must not run."""
    result = invoke(*args)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def lines(rule):
    return [offender["line"] for offender in rule["offenders"]]
