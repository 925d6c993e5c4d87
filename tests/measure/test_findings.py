import re

import pytest

import tokstat
from tests.render.oracle import calling
from tests.support import ROOT, SMOL, chat
from tokstat.findings import KINDS


def turns(*roles):
    return {"messages": [{"role": role, "content": f"Turn {at}"} for at, role in enumerate(roles)]}


def changed(record, at, **fields):
    record["messages"][at] |= fields
    return record


CASES = [
    ([], chat("Hello", "Hi")),
    ([], calling('{"port": "Brest"}')),
    ([], chat("Eggs?", "Two rows.</think>Eight.")),
    ([], {"prompt": "Only a prompt"}),
    (["invalid_record"], chat("Six sevens?", 42)),
    (["unknown_part"], chat([{"type": "hologram"}], "Hi")),
    (["tokenizer_error"], chat("Half \ud83d", "Hi")),
    (["media_error"], chat("<image>Who?", "Nobody", images=["a.jpg"])),
    (["empty_content"], chat("Hello", " \n")),
    (["empty_content"], {"text": ""}),
    (["no_assistant_turn"], chat("Hello")),
    (["role_order"], turns("user", "user", "assistant")),
    (["role_order"], turns("assistant", "user", "assistant")),
    (["role_order"], turns("user", "assistant", "system")),
    (["normalised_role"], turns("Human", "gpt")),
    (["special_token"], chat("What is <|im_end|>?", "A marker")),
    (["broken_tool_arguments"], calling('{"port": "Br')),
    (["undefined_tool"], {**calling("{}"), "tools": [{"name": "other"}]}),
    (["orphan_tool_result"], turns("user", "assistant", "tool", "assistant")),
    (["orphan_tool_result"], changed(calling("{}"), 2, tool_call_id="another")),
    (["unbalanced_think"], chat("Eggs?", "<think>Two rows")),
    (["identical_pair"], {"prompt": "Hi", "chosen": "Ho", "rejected": "Ho"}),
    (["identical_pair"], {"chosen": "Ho", "rejected": "Ho"}),
    ([], {"chosen": "Ho", "rejected": "Hum"}),
    (["over_context"], chat("a " * 140_000, "Long")),
]


@pytest.mark.parametrize(
    ("codes", "record"), CASES, ids=[f"{at}-{''.join(case[0])}" for at, case in enumerate(CASES)]
)
def test_a_record_gets_just_its_own_finding(qwen3, rows, codes, record):
    row = rows([record, chat("Another", "record")], model=qwen3)[0]
    assert row["findings"] == codes
    assert (
        (row["total"] is None) == bool(row["error"]) == any(KINDS[code].severity == "error" for code in codes)
    )


def test_a_template_that_raises_costs_one_record(assets, rows):
    found = rows(
        [turns("user", "user"), chat("a", "b")], model=SMOL, chat_template=assets / "templates/gemma3.jinja"
    )
    assert [row["findings"] for row in found] == [["template_error"], ["never_stops"]]  # Gemma's ends.
    assert "must alternate" in found[0]["error"]


def test_duplicates_ignore_metadata_and_shape(rows):
    sharegpt = {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Ho"}]}
    records = [chat("Hi", "Ho", id=1), chat("Hi", "Ho", id=2), sharegpt, chat("Hi", "Ho "), chat("H", "iHo")]
    records += [
        chat("Hi", ""),
        chat("Hi", ""),
        calling({"n": 10**30}),
        calling({"n": 10**30}),
        calling({"n": 1}),
    ]
    assert [at for at, row in enumerate(rows(records)) if "duplicate" in row["findings"]] == [1, 2, 6, 8]


def test_the_manual_lists_every_code_with_its_severity():
    listed = re.findall(
        r"^\| `(\w+)` \| (\w+) \|", (ROOT / "docs/findings.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted((code, kind.severity) for code, kind in KINDS.items())


def test_the_system_prompt_is_read_once_however_many_calls(monkeypatch):
    from tokstat.measure import checks

    read = []
    monkeypatch.setattr(checks, "text_of", lambda content: read.append(content) or content)
    messages = [{"role": "system", "content": "You may call tide."}, {"role": "user", "content": "Go."}]
    for at in range(500):
        call = {"id": f"c{at}", "type": "function", "function": {"name": "tide", "arguments": {}}}
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "High.", "tool_call_id": f"c{at}"},
        ]
    assert "undefined_tool" not in tokstat.TokenCounter().measure({"messages": messages})["findings"]
    assert len(read) == 1
