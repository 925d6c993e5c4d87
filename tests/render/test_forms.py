"""A record that the template renders is counted as stored. If it raises, the count is an estimate."""

import copy

import pytest

from tests.render.oracle import BOS, TOOLS, calling, in_two_parts, thinking
from tests.support import chat, reference_length
from tokstat import TokenCounter

PARTS = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Three."}]},
    ]
}
BARE = {**chat("Hi", "Hello"), "tools": [TOOLS[0]["function"]]}
NO_CONTENT = calling({"port": "Brest"})
NO_CONTENT["messages"][1]["content"] = None


@pytest.fixture
def measure(assets, qwen3):
    def both(name, record, given_to_transformers):
        path, before = assets / "templates" / f"{name}.jinja", copy.deepcopy(record)
        counter = TokenCounter(qwen3, chat_template=path, template_args=BOS)
        row = counter.measure(record)
        source = path.read_text("utf-8")
        assert row["total"] == reference_length(qwen3, given_to_transformers, chat_template=source, **BOS)
        assert record == before
        assert counter.inspect(record)["exact"] == (record is given_to_transformers)
        # These two judge a template against the model, and most of the templates here are not Qwen3's.
        return [code for code in row["findings"] if code not in ("never_stops", "prompt_not_prefix")]

    return both


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("llama3_1", {**chat("Hi", "Hello"), "tools": []}),
        ("inkling", PARTS),
        ("qwen3", BARE),
        ("qwen3", NO_CONTENT),
        ("qwen3", calling('{"port":"Brest"}')),
    ],
)
def test_as_stored(measure, name, record):
    assert measure(name, record, record) == []


@pytest.mark.parametrize(
    ("name", "record", "reshaped"),
    [
        ("qwen2_5", in_two_parts(chat("Hello", "Hi there")), chat("Hello", "Hi there")),
        ("gptoss", BARE, {**BARE, "tools": TOOLS}),
        ("qwen3_5_think", calling('{"port":"Brest"}'), calling({"port": "Brest"})),
    ],
)
def test_reshaped(measure, name, record, reshaped):
    assert measure(name, record, reshaped) == ["reshaped"]


def test_reasoning_keeps_the_key_that_it_was_stored_under(qwen3, tmp_path):
    source = "{% for message in messages %}{{ message.reasoning }} {{ message.content }}{% endfor %}"
    (path := tmp_path / "reasoning.jinja").write_text(source)
    record = thinking("reasoning")
    row = TokenCounter(qwen3, chat_template=path).measure(record)
    assert row["total"] == reference_length(qwen3, record, chat_template=source)
    assert row["reasoning"] > 0 and row["findings"] == []


@pytest.mark.parametrize(
    ("name", "record", "findings"),
    [
        ("qwen3", PARTS, ["lost_turn", "dropped_content"]),
        ("llama3_1", PARTS, ["printed_parts"]),
        (
            "qwen3",
            {"messages": [{"role": "usr", "content": "Hi"}, *chat("", "Hello")["messages"][1:]]},
            ["lost_turn", "dropped_content"],
        ),
        (
            "qwen3",
            {"messages": [{"role": "developer", "content": "Be brief."}, *chat("Hi", "Ho")["messages"]]},
            ["dropped_content"],
        ),
    ],
)
def test_what_a_template_loses_is_counted_as_lost(measure, name, record, findings):
    assert measure(name, record, record) == findings


def test_a_template_that_writes_only_the_first_part(qwen3, tmp_path):
    source = "{% for message in messages %}{{ message.content[0].text }}{% endfor %}"
    (path := tmp_path / "first.jinja").write_text(source)
    row = TokenCounter(qwen3, chat_template=path).measure(PARTS)
    assert row["total"] == reference_length(qwen3, PARTS, chat_template=source)
    assert "lost_turn" in row["findings"]


def test_renamed_roles_make_an_estimate(qwen3):
    record = {"messages": [{"role": "human", "content": "Hi"}, {"role": "gpt", "content": "Ho"}]}
    view = TokenCounter(qwen3).inspect(record)
    assert (view["total"], view["exact"]) == (reference_length(qwen3, chat("Hi", "Ho")), False)
