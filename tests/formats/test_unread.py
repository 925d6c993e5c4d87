import json
import re

import pytest

from tests.formats.contract import checked
from tests.formats.shapes import TOOLS, say
from tokstat.formats import make_parser, other_columns
from tokstat.samples import Document

ASK, REPLY = "When is the water high at the north pier?", "At ten past six, and again near dusk."
NOTE = "The harbour master posts the tables on the door of the customs house."
OTHER = "Ask the ferryman, who knows more than the tables do."
CHAT = [say("user", ASK), say("assistant", REPLY)]
QA = {"question": ASK, "answer": REPLY}


def unread(record, name=None, fields=None):
    findings = checked(make_parser(name, fields), record).sides[0].findings
    return [finding.message for finding in findings if finding.code == "unread_column"]


def counted(sample):
    """The texts and tools of its first side."""
    side = sample.sides[0]
    return repr(side.text if isinstance(side, Document) else (side.messages, side.tools))


@pytest.mark.parametrize(
    ("record", "column", "lost"),
    [
        (QA | {"context": NOTE}, "context", NOTE),
        (QA | {"Context": [NOTE, OTHER]}, "context", OTHER),
        (QA | {"context": "港の管理人は税関の扉に潮見表を貼り出します。"}, "context", "潮見表"),
        ({"question": ASK, "context": NOTE}, "context", NOTE),
        ({"prompt": ASK, "completions": [NOTE, OTHER], "labels": [True, False]}, "completions", OTHER),
        (
            {"instruction": ASK, "completions": [{"model": "m", "critique": NOTE * 2, "response": OTHER}]},
            "completions",
            OTHER,
        ),
        ({"prompt": ASK, "response_0": "At six.  Or so.", "response_1": NOTE}, "response_0", "Or so"),
        ({"Prompt": ASK, "Best Reply": NOTE}, "best_reply", NOTE),
        ({"prompt": ASK, "zuschrift": NOTE}, "zuschrift", NOTE),
        (QA | {"output": NOTE}, "output", NOTE),
        (QA | {"rationale": NOTE}, "rationale", NOTE),
        (QA | {"source": NOTE * 4}, "source", NOTE),
        ({"messages": CHAT, "system_prompt": NOTE}, "system_prompt", NOTE),
        ({"messages": CHAT, "reasoning": NOTE}, "reasoning", NOTE),
        ({"messages": CHAT, "available": TOOLS * 2}, "available", "When the water is high."),
        ({"prompt": ASK, "dialog": json.dumps([say("user", NOTE)])}, "dialog", NOTE),
        ({"instruction": ASK, "input": OTHER, "context": NOTE, "output": REPLY}, "context", NOTE),
        ({"text": REPLY, "summary": NOTE}, "summary", NOTE),
        ({"body": {"messages": CHAT, "grounding": NOTE}}, "body.grounding", NOTE),
        ({"request": {"messages": CHAT[:1]}, "response": {"generated": NOTE}}, "response", NOTE),
        ({"trajectory": CHAT, "final_answer": NOTE}, "final_answer", NOTE),
    ],
)
def test_the_finding_names_the_column_and_a_field_that_counts_it(record, column, lost):
    assert lost not in counted(make_parser()(record))
    message = unread(record)[0]
    assert message.startswith(f"{column!r} was not counted")
    fields = dict(re.findall(r"--field (\w+)=(\S+)", message))
    followed = make_parser(fields=fields)(record)
    assert lost in counted(followed)
    assert message not in unread(record, fields=fields)


@pytest.mark.parametrize(
    "columns",
    [
        {"id": "0f" * 200, "prompt_id": "a b", "__key__": NOTE * 9, "url": "https://a.example/" + "x" * 400},
        {"source": "Tide tables of the northern ports, second edition", "category": "open qa", "score": 4.5},
        {"scores": [0.5] * 500, "meta": {"origin": "harbour office records", "year": 1911}},
        {"text": f"<|user|>\n{ASK}\n<|assistant|>\n{REPLY}"},
        {"text": f"{NOTE * 3}\n### Instruction:\n{ASK}\n### Response:\n{REPLY}"},
        {"first_turn": ASK, "original": CHAT, "context": None, "notes": ""},
        {"ground_truth": "06:10", "thumbnail": b"\x00 \x01" * 200},
    ],
)
@pytest.mark.parametrize("record", [QA, {"messages": CHAT}, {"chosen": CHAT, "rejected": CHAT}])
def test_metadata_and_repeats_are_not_reported(record, columns):
    assert unread(record | columns) == []


def test_a_small_part_of_a_long_record_is_not_reported():
    assert unread({"question": ASK * 40, "answer": REPLY, "context": NOTE}) == []


def test_columns_are_checked_under_format_and_field_too():
    record = {"query": ASK, "pos": [NOTE], "neg": [OTHER]}
    assert unread(record) == []
    for found in unread(record, "prompt-only"), unread(record, fields={"prompt": "query"}):
        assert [message.split()[0] for message in found] == ["'neg'", "'pos'"]


@pytest.mark.parametrize("spell", [json.dumps, repr, lambda log: json.dumps(log, indent=1)])
@pytest.mark.parametrize("log", [CHAT, {"id": 1, "messages": CHAT}])
def test_a_chat_log_counted_as_a_document(spell, log):
    record = {"text": spell(log)}
    (message,) = unread(record)
    assert make_parser(fields=dict(re.findall(r"--field (\w+)=(\S+)", message)))(record).messages == CHAT


@pytest.mark.parametrize("key", ["prompt", "instruction"])
def test_a_chat_log_of_unknown_keys_counted_as_a_prompt(key):
    log = json.dumps([{"speaker": "Ann", "line": ASK}, {"speaker": "Bo", "line": REPLY}])
    (message,) = unread({key: log, "response": NOTE})
    assert "counted as prose" in message and "--field" not in message


@pytest.mark.parametrize("text", ['[{"port": "north"}]', '{"role": "pilot"}', "[1] role: a note"])
def test_other_json_is_just_text(text):
    assert unread({"text": text}) == unread({"prompt": ASK, "completion": text}) == []


@pytest.mark.parametrize(
    ("record", "options", "kept"),
    [
        ({"Messages": CHAT, "tools": TOOLS, "system": "a", "ID": 1, "label": True}, {}, ["ID", "label"]),
        ({"prompt": CHAT[:1], "answer": "5"}, {}, ["answer"]),
        ({"instruction": "a", "input": "", "output": "b", "history": [], "n": 1}, {}, ["n"]),
        ({"prompt": "a", "chosen": "b", "rejected": "c", "messages": CHAT, "n": 1}, {}, ["prompt", "n"]),
        ({"prompt": "a", "text": "b"}, {"format": "text"}, ["prompt"]),
        ({"q": {"x": "a"}, "n": 1}, {"fields": {"prompt": "q.x"}}, ["n"]),
        (CHAT, {}, []),
    ],
)
def test_other_columns(record, options, kept):
    assert other_columns(record, **options) == {key: record[key] for key in kept}


def test_where_it_speaks_on_the_corpus(shared):
    spoken = {}
    for path in sorted((shared / "corpus").glob("*/*.json*")):
        if path.parent.name in ("xquad", "nemo-gym"):  # These have no known shape.
            continue
        text, parse = path.read_text("utf-8"), make_parser()
        records = json.loads(text) if path.suffix == ".json" else map(json.loads, text.strip().split("\n"))
        findings = [one for record in records for one in parse(record).sides[0].findings]
        spoken[path.name] = [one.message for one in findings if one.code == "unread_column"]
    assert len(spoken) > 15
    assert {name: found[:3] for name, found in spoken.items() if found} == {}
