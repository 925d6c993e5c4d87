import shutil

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st

import tokstat
from tests.render.oracle import calling, texts
from tests.support import chat, read_jsonl
from tokstat.backends import resolve

pytestmark = pytest.mark.usefixtures("encodings")


def size(*parts, name="o200k_base"):
    return sum(len(tiktoken.get_encoding(name).encode(text, disallowed_special=())) for text in parts)


@pytest.mark.parametrize(
    ("model", "encoding"),
    [("gpt-4o", "o200k_base"), ("ft:gpt-4o-mini-2024-07-18:org::a1", "o200k_base"), ("gpt-4", "cl100k_base")],
)
def test_the_model_names_the_encoding(model, encoding):
    assert resolve(None, model).encoding == encoding


def test_a_misspelt_model():
    with pytest.raises(tokstat.TokstatError, match="Did you mean 'gpt-4o'"):
        resolve(None, "gpt-4oo")


@settings(max_examples=30)
@given(batch=st.lists(texts | st.text(st.characters()), min_size=1, max_size=40))
@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base", "p50k_base"])
def test_ids_are_tiktokens(name, batch):
    batch = [*batch, "a\u180e b <|endoftext|> \ud83d"]
    tokens = resolve(None, name).open().tokenize(batch, None)
    expected = [tiktoken.get_encoding(name).encode(text, disallowed_special=()) for text in batch]
    assert [list(tokens.ids(at)) for at in range(len(batch))] == expected


def test_a_text_that_tiktoken_refuses_fails_alone(rows):
    found = rows([chat("a" + " " * 1_100_000 + "b"), chat("Hi")], model="gpt-4o")
    assert [row["findings"][0] for row in found] == ["tokenizer_error", "no_assistant_turn"]


def test_a_ranks_file_says_which_pattern_it_assumed(assets, tmp_path):
    report = tokstat.analyze([{"text": "Hello world"}], model=assets / "vocab" / "qwen.tiktoken")
    assert (report["total_tokens"]["sum"], report["exact"]) == (2, False)
    assert "cl100k_base is assumed" in report["notices"][0]
    with pytest.raises(tokstat.TokstatError, match="not a tiktoken ranks file"):
        resolve(None, str(shutil.copy(__file__, tmp_path / "wrong.tiktoken")))


def test_the_rule_for_messages(rows):
    plain, named = chat("Hello there.", "<think>Greet.</think>Hi."), chat("Hello there.", "Hi.")
    named["messages"][0]["name"], named["messages"][1]["weight"] = "pilot_two", 0
    found = rows([plain, named], model="gpt-4o")
    assert found[0]["total"] == 2 * 3 + 3 + size(
        "user", "Hello there.", "assistant", "<think>Greet.</think>Hi."
    )
    assert found[1]["total"] == 2 * 3 + 3 + 1 + size("user", "Hello there.", "pilot_two", "assistant", "Hi.")
    assert (found[0]["reasoning"] > 0, found[1]["trainable"]) == (True, 0)


def test_the_rule_for_tools():
    properties = {"unit": {"type": "string", "description": "The unit.", "enum": ["m", "ft"]}}
    tool = {"name": "tide", "description": "Tide height.", "parameters": {"properties": properties}}
    report = tokstat.analyze([chat("Hi", tools=[tool])], model="gpt-4o")
    rule = 7 + 3 + 3 - 3 + 2 * 3 + 12 + size("tide:Tide height", "unit:string:The unit", "m", "ft")
    assert (report["breakdown"]["tool_definitions"], report["exact"]) == (rule, True)
    assert not tokstat.analyze([calling("{}")], model="gpt-4o")["exact"]


schemas = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "description", "enum", "properties", "items", "a"]), inner, max_size=3
        )
    ),
)


@given(schemas)
def test_a_schema_that_the_rule_does_not_foresee_is_an_estimate(schema):
    parameters = {"properties": {"nested": {"type": "object", "properties": schema}, "odd": schema}}
    tools = [
        {"name": "a", "parameters": parameters},
        {"name": "b", "description": schema, "parameters": schema},
    ]
    report = tokstat.analyze([chat("Hi", tools=tools)], model="gpt-4o")
    assert (report["total_samples"], report["exact"]) == (1, False)


def test_a_templates_markers_are_special_tokens(assets, rows):
    from transformers.utils.chat_template_utils import render_jinja_template

    record, template = chat("Name a red vegetable.", "The radish."), assets / "templates" / "gptoss.jinja"
    (text,), _ = render_jinja_template([record["messages"]], chat_template=template.read_text("utf-8"))
    expected = len(tiktoken.get_encoding("o200k_harmony").encode(text, allowed_special="all"))
    for engine in ("auto", "reference"):
        (row,) = rows([record], model="o200k_harmony", chat_template=template, engine=engine)
        assert (row["total"], row["assistant"]) == (expected, size("The radish."))


def test_harmonys_reference_table(shared, assets, rows):
    table = [
        row for row in read_jsonl(shared / "reference/newer_models/harmony.jsonl") if "template_length" in row
    ]
    found = rows(
        [row["record"] for row in table],
        model="gpt-oss-20b",
        chat_template=assets / "templates" / "gptoss.jinja",
        date=table[0]["date"],
    )
    assert [row["total"] for row in found] == [row["template_length"] for row in table]


def test_gpt_oss_without_its_template_counts_documents_only():
    with pytest.raises(tokstat.TokstatError, match="-m openai/gpt-oss-120b"):
        tokstat.analyze([chat("Hi", "Ho")], model="gpt-oss-120b")
    report = tokstat.analyze([{"text": "The radish."}], model="gpt-oss-120b")
    assert (report["total_tokens"]["sum"], report["exact"]) == (size("The radish."), True)
