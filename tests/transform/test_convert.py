"""`convert`, with what it writes counted again by transformers."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

import tokstat
from tests.formats.shapes import TOOLS, call, say
from tests.support import SMOL, auto_tokenizer, chat, invoke, read_jsonl, write_jsonl
from tokstat.conversation import Conversation
from tokstat.formats.writers import WRITERS
from tokstat.samples import Pair

NAME = TOOLS[0]["function"]["name"]
HI, HELLO = say("user", "Hi"), say("assistant", "Hello")
AGENT = [HI, say("assistant", "", tool_calls=[call(NAME, {"port": "north"})]), say("tool", "Low."), HELLO]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(data, **options):
    """The summary, and the records that were written."""
    return tokstat.convert(data, output="out.jsonl", workers=1, **options), read_jsonl("out.jsonl")


def repairs(summary):
    return {one["repair"]: one["count"] for one in summary["repairs"]}


def stored_ids(tokenizer, record):
    """Of each side, as `apply_chat_template` takes it with no help."""
    sides = [record[key] for key in ("messages", "completion", "chosen", "rejected") if key in record]
    prompt, tools = record.get("prompt", []), record.get("tools")
    return [tokenizer.apply_chat_template(prompt + side, tools, return_dict=False) for side in sides]


def with_loaded_tools(record):
    return record | ({"tools": json.loads(record["tools"])} if type(record.get("tools")) is str else {})


@pytest.mark.slow
def test_the_corpus_converts_to_messages_and_through_sharegpt(shared, qwen3):
    tokenizer = auto_tokenizer(qwen3)
    tables = [
        one for one in read_jsonl(shared / "reference" / "lengths.jsonl") if one["tokenizer"] == "qwen3"
    ]
    chats = [one for one in tables if "c4_demo" not in one["file"]]
    assert len(chats) == 14
    for table in chats:
        path, most = shared / table["file"], 8 if "clause" in table["file"] else 150
        summary, records = convert(path, model=qwen3, max_samples=most)
        if "reason_tool_use" in path.name:  # Its tools mix types, which datasets 4.0 loads only as text.
            assert any("json.loads" in note for note in summary["notes"])
            records = [*map(with_loaded_tools, records)]
        ids = [stored_ids(tokenizer, record) for record in records]
        assert summary["rejections"] == []
        assert [max(map(len, sides)) for sides in ids] == table["lengths"][:most], path
        tokstat.convert("out.jsonl", to="sharegpt", model=qwen3, output="sharegpt.json", workers=1)
        back = map(with_loaded_tools, convert("sharegpt.json", model=qwen3)[1])
        assert [stored_ids(tokenizer, one) for one in back] == ids, path


@pytest.mark.parametrize("from_file", [False, True])
def test_mixed_types_are_repaired_if_no_token_changes_and_otherwise_refused(qwen3, from_file):
    def asking(value):
        reply = say("assistant", "", tool_calls=[call(NAME, {"port": value})])
        return {"messages": [HI, reply], "tools": [{"type": "function", "function": {"default": value}}]}

    records, tokenizer = [asking("é"), asking(1)], auto_tokenizer(qwen3)
    for record in records:
        record["tools"][0]["function"]["name"] = NAME
    options = {"model": qwen3, "max_length": 999, "output": "out.jsonl", "workers": 1}
    write_jsonl(Path("in.jsonl"), records)
    data = "in.jsonl" if from_file else records
    assert sum("as JSON text" in note for note in tokstat.fit(data, **options)["notes"]) == 2
    for record, written in zip(records, read_jsonl("out.jsonl"), strict=True):
        assert type(written["messages"][1]["tool_calls"][0]["function"]["arguments"]) is str
        loaded = written | {"tools": json.loads(written["tools"])}
        assert stored_ids(tokenizer, loaded) == stored_ids(tokenizer, record)
    Path("all.jinja").write_text("{{ messages | tojson }}")
    with pytest.raises(tokstat.TokstatError, match="would change what is trained"):
        tokstat.fit(data, chat_template="all.jinja", **options)
    with pytest.raises(tokstat.TokstatError, match="OpenAI's API"):
        convert(records, to="openai", model=qwen3)


def fit_file(records, model, **options):
    write_jsonl(Path("in.jsonl"), records)
    summary = tokstat.fit("in.jsonl", model=model, max_length=99, output="out.jsonl", workers=1, **options)
    return summary, read_jsonl("out.jsonl")


def calling(value):
    return {"messages": [HI, say("assistant", "", tool_calls=[call(NAME, {"port": value})])]}


@pytest.mark.parametrize("rejected", [calling(["word " * 200]), {"messages": [{"content": {"a": 1}}]}])
def test_a_rejected_record_causes_no_repair(qwen3, rejected):
    summary, written = fit_file([calling("a"), rejected], qwen3)
    assert (written, summary["notes"]) == ([calling("a")], [])


def test_arguments_stay_objects_for_a_template_that_takes_no_others(qwen3):
    Path("items.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{% for k, v in c.function.arguments | items %}{{ k }}={{ v }}{% endfor %}{% endfor %}{% endfor %}"
    )
    records = [chat("Hi", "Ho"), {"id": "first"} | calling("a"), calling(1)]
    with pytest.raises(tokstat.TokstatError, match=r"would change what is trained, as in .*first"):
        fit_file(records, qwen3, chat_template="items.jinja")


@pytest.mark.parametrize("template", ["gemma4", "deepseekv4_1_flash", "qwen3", "llama3_1", "qwen3_coder"])
def test_a_call_is_rendered_as_it_was_before(qwen3, assets, template):
    """The first two take JSON text without an error, and write another call from it."""
    path, record = assets / "templates" / f"{template}.jinja", {"messages": AGENT, "tools": TOOLS}
    (written,) = convert([record], model=qwen3, chat_template=str(path))[1]
    before, after = (
        auto_tokenizer(qwen3).apply_chat_template(
            one["messages"], one["tools"], chat_template=path.read_text(), tokenize=False
        )
        for one in (record, written)
    )
    assert "north" in before and after == before


def rendered(qwen3, path, messages):
    return auto_tokenizer(qwen3).apply_chat_template(messages, chat_template=path.read_text(), tokenize=False)


def in_parts(role, **keys):
    return say(role, [{"type": "text", "text": text} for text in (f"The {role} ", "", "speaks.")], **keys)


@pytest.mark.parametrize("to", [None, "sharegpt"])
@pytest.mark.parametrize("template", ["deepseekv4_1_flash", "gemma4", "gemma3", "mistral_v2", "glm5_1"])
def test_text_parts_are_joined_as_the_template_joins_them(qwen3, assets, template, to):
    path, messages = assets / "templates" / f"{template}.jinja", [in_parts("user"), in_parts("assistant")]
    if template in ("deepseekv4_1_flash", "gemma4"):
        messages[1:1] = [AGENT[1], in_parts("tool", tool_call_id=AGENT[1]["tool_calls"][0].get("id"))]
    options = {"model": qwen3, "chat_template": str(path)}
    (written,) = convert([{"messages": messages}], to=to, **options)[1]
    if to:
        (written,) = convert([written], **options)[1]
    assert {type(one["content"]) for one in written["messages"]} == {str}
    assert rendered(qwen3, path, written["messages"]) == rendered(qwen3, path, messages)


def test_text_parts_are_joined_so_beside_a_system_column(qwen3, assets):
    path, messages = assets / "templates" / "deepseekv4_1_flash.jinja", [in_parts("user"), HELLO]
    summary, (written,) = convert(
        [{"system": "Be brief.", "messages": messages}], model=qwen3, chat_template=str(path)
    )
    whole = [say("system", "Be brief."), *messages]
    assert rendered(qwen3, path, written["messages"]) == rendered(qwen3, path, whole)
    assert repairs(summary) == {"text_parts": 1}


def test_text_parts_are_joined_so_in_a_lone_reply_and_in_a_request(qwen3, assets):
    path, reply = assets / "templates" / "deepseekv4_1_flash.jinja", in_parts("assistant")
    options, meant = {"model": qwen3, "chat_template": str(path)}, rendered(qwen3, path, [HI, reply])
    (pair,) = convert([{"prompt": [HI], "chosen": reply, "rejected": HELLO}], **options)[1]
    (request,) = convert([{"body": {"messages": [HI, reply]}}], **options)[1]
    assert rendered(qwen3, path, pair["prompt"] + pair["chosen"]) == meant
    assert rendered(qwen3, path, request["messages"]) == meant


def test_a_pair_whose_call_has_a_null_function(qwen3):
    side = [HI, say("assistant", "x", tool_calls=[{"function": None, "name": NAME, "arguments": {}}])]
    counter = tokstat.TokenCounter(qwen3, trainer="trl", trainer_args={"command": "dpo"})
    assert "identical_pair" in counter.measure({"chosen": side, "rejected": side})["findings"]


def test_parts_with_markers_between_them_are_not_joined(qwen3, assets):
    records = [
        {"messages": [in_parts("user"), HELLO]},
        {"messages": [HI, HELLO], "draft": [in_parts("user")]},
    ]
    summary, written = convert(
        records, model=qwen3, chat_template=str(assets / "templates" / "inkling.jinja")
    )
    assert written == records[1:] and "markers between its text parts" in summary["rejections"][0]["message"]


@pytest.mark.parametrize("other", [{"n": 1.0, "m": 2}, {"n": True, "m": 2}, {"m": 2, "n": 1}])
@pytest.mark.parametrize("after", [[], AGENT[2:]])
def test_the_sides_of_a_pair_may_differ_only_in_how_arguments_are_written(qwen3, other, after):
    def side(arguments):
        function = {"name": NAME, "arguments": arguments}
        return [HI, say("assistant", "", tool_calls=[{"type": "function", "function": function}]), *after]

    record, tokenizer = {"chosen": side({"n": 1, "m": 2}), "rejected": side(other)}, auto_tokenizer(qwen3)
    (written,) = convert([record], model=qwen3)[1]
    assert written["prompt"] == [HI] and stored_ids(tokenizer, written) == stored_ids(tokenizer, record)
    assert tokstat.TokenCounter(qwen3).measure(record)["findings"] == ["undefined_tool"]


@pytest.mark.parametrize(
    ("printed", "kind"),
    [
        ("a | tojson", str),
        ("a", str),
        ("a | tojson(sort_keys=True)", dict),
        ("a | tojson(ensure_ascii=True)", dict),
        ("a | tojson(indent=2)", dict),
    ],
)
def test_arguments_become_text_unless_the_template_spells_objects_its_own_way(qwen3, printed, kind):
    Path("own.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        f"{{% set a = c.function.arguments %}}{{{{ a if a is string else {printed} }}}}"
        "{% endfor %}{% endfor %}"
    )
    (written,) = convert([calling("a")], model=qwen3, chat_template="own.jinja")[1]
    assert type(written["messages"][1]["tool_calls"][0]["function"]["arguments"]) is kind


def pair_calling(chosen, rejected):
    def side(arguments, reply):
        asking = say("assistant", "", tool_calls=[call(NAME, arguments)])
        return [HI, asking, say("tool", "ok"), say("assistant", reply)]

    return {"chosen": side(chosen, "Good"), "rejected": side(rejected, "Bad")}


@pytest.mark.parametrize("trainer", [None, "trl"])
@pytest.mark.parametrize(
    ("rejected", "is_same"),
    [({"a": 1, "b": 2}, True), ({"b": 2, "a": 1}, False), ({"a": 1.0, "b": 2}, False)],
)
def test_a_repair_must_not_move_the_end_of_a_pairs_prompt(qwen3, rejected, is_same, trainer):
    """TRL's prompt is the turns that are equal, and objects can be equal where their JSON texts differ."""
    records = [pair_calling({"a": 1, "b": 2}, rejected), pair_calling({"a": "x"}, {"a": "x"})]
    options = {"trainer": trainer, "trainer_args": {"command": "dpo"}} if trainer else {}
    if trainer and not is_same:
        with pytest.raises(tokstat.TokstatError, match="would change what is trained"):
            fit_file(records, qwen3, **options)
        return
    written, tokenizer = fit_file(records, qwen3, **options)[1][0], auto_tokenizer(qwen3)
    assert (written["chosen"][:3] == written["rejected"][:3]) == is_same
    assert written["chosen"][:3] != records[0]["chosen"][:3]
    assert stored_ids(tokenizer, written) == stored_ids(tokenizer, records[0])
    prompt = records[0]["chosen"][: 3 if is_same else 1]
    cued = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
    assert {tokstat.TokenCounter(qwen3).measure(one)["prompt"] for one in (records[0], written)} == {
        len(cued)
    }


def test_contents_become_parts_only_if_a_part_is_more_than_text(qwen3):
    """SmolLM2's template raises at parts, and Qwen3's renders them as nothing."""
    part = {"type": "text", "text": "Hi"}
    plain, mixed = {"messages": [HI, HELLO]}, {"messages": [say("user", [part]), HELLO]}
    for options in ({"model": SMOL}, {"model": None, "tokenizer": "simple"}):
        assert fit_file([plain, mixed], **options)[1] == [plain, plain]
    with pytest.raises(tokstat.TokstatError, match=r"would change what is trained.*tokstat convert"):
        fit_file([plain, mixed], qwen3)
    part["cache_control"] = {"type": "ephemeral"}
    (written,) = fit_file([mixed], None, tokenizer="simple")[1]
    assert [one["content"] for one in written["messages"]] == [[part], [{"type": "text", "text": "Hello"}]]


def test_media_is_a_marker_for_a_template_that_takes_no_parts(qwen3):
    parts = [{"type": "image", "image": "cat.png"}, {"type": "text", "text": "Hi"}]
    _, written = convert([{"messages": [say("user", parts), HELLO]}], model=qwen3)
    assert written == [{"messages": [say("user", "<image>Hi"), HELLO], "images": ["cat.png"]}]


def test_openai_keeps_keys_that_are_false():
    messages = [HI | {"pinned": False}, HELLO]
    assert convert([{"messages": messages}], to="openai")[1] == [{"messages": messages}]


def test_a_field_that_no_record_has_is_refused():
    with pytest.raises(tokstat.TokstatError, match="no record has 'sys'"):
        convert(
            [{"q": "Hi", "a": "Ho", "rules": "Be."}], fields={"prompt": "q", "response": "a", "system": "sys"}
        )
    assert not Path("out.jsonl").exists()


@pytest.mark.parametrize("name", ["ids.jsonl", "ids.parquet"])
def test_rows_of_ids_read_back_as_the_trainer_had_them(qwen3, name):
    records = [{"prompt": [HI], "completion": [say("assistant", "Ho " * n)], "id": n} for n in (1, 30, 3)]
    options = {"model": qwen3, "trainer": "trl", "trainer_args": {"max_length": 24}}
    tokstat.convert(records, to="ids", output=name, workers=1, **options)
    rows = read_jsonl(name) if name.endswith("jsonl") else pq.read_table(name).to_pylist()
    tokenizer = auto_tokenizer(qwen3)
    start = len(tokenizer.apply_chat_template([HI], add_generation_prompt=True, return_dict=False))
    for record, row in zip(records, rows, strict=True):
        ids = stored_ids(tokenizer, record)[0][:24]
        columns = {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": [-100] * start + ids[start:]}
        assert row == columns | {"id": record["id"]}
    before, after = (tokstat.analyze(data, workers=1, **options)["trainer"] for data in (records, name))
    assert all(before[key] == after[key] for key in ("kept", "kept_trainable"))


def test_cells_from_csv_are_refused_if_the_loader_would_change_what_is_trained(qwen3):
    options = {"model": qwen3, "trainer": "trl", "max_length": 6, "output": "out.csv", "workers": 1}
    Path("in.csv").write_text("id,text\n007,Fine.\n")
    assert tokstat.fit("in.csv", **options)["written"] == 1
    Path("in.csv").write_text('id,text\n007,"One two three four five six.\n\nNone"\n')
    with pytest.raises(tokstat.TokstatError, match=r"'text'.*missing values"):
        tokstat.fit("in.csv", **options | {"max_length": 8})


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ("messages", {"messages": [say("system", "Be."), HI, HELLO]}),
        ("prompt-completion", {"prompt": [say("system", "Be."), HI], "completion": [HELLO]}),
        ("alpaca", {"instruction": "Hi", "input": "", "output": "Hello", "system": "Be."}),
        (
            "sharegpt",
            {
                "conversations": [
                    {"from": "system", "value": "Be."},
                    {"from": "human", "value": "Hi"},
                    {"from": "gpt", "value": "Hello"},
                ]
            },
        ),
    ],
)
def test_each_shape(to, expected):
    record = {"q": "Hi", "a": {"text": "Hello"}, "system": "Be.", "id": 3}
    assert convert([record], to=to, fields={"prompt": "q", "response": "a.text"})[1] == [expected | {"id": 3}]


def test_openai_gets_ids_and_arguments_as_text():
    _, (record,) = convert([{"messages": AGENT, "tools": [TOOLS[0]["function"]]}], to="openai")
    (made,), result = record["messages"][1]["tool_calls"], record["messages"][2]
    assert (made["function"]["arguments"], made["id"]) == ('{"port": "north"}', result["tool_call_id"])
    assert record["tools"] == TOOLS[:1]


def test_the_repairs_are_counted(assets, qwen3):
    records = [
        {"messages": [say("Human", "Hi"), HELLO]},
        {"messages": [say("user", [{"type": "text", "text": "Hi"}]), HELLO]},
        {"messages": [HI, HELLO], "tools": [TOOLS[0]["function"]]},
        {"messages": AGENT},
        {"messages": [HI, HELLO | {"reasoning": "Hm."}]},
    ]
    summary, written = convert(records, model=qwen3)
    assert repairs(summary) == dict.fromkeys(
        ["role_names", "text_parts", "bare_tools", "arguments", "reasoning_keys"], 1
    )
    assert written[:3] == [{"messages": [HI, HELLO]}] * 2 + [{"messages": [HI, HELLO], "tools": TOOLS[:1]}]
    assert written[4]["messages"][1] == HELLO | {"reasoning_content": "Hm."}


@pytest.mark.parametrize(("template", "kind"), [("gptoss", dict), ("llama3_1", dict), ("qwen3", str)])
def test_the_template_decides_on_the_type_of_arguments(assets, qwen3, template, kind):
    messages = [HI, say("assistant", "", tool_calls=[call(NAME, '{"port": "north"}')]), *AGENT[2:]]
    path = assets / "templates" / f"{template}.jinja"
    _, (record,) = convert([{"messages": messages}], model=qwen3, chat_template=path)
    assert type(record["messages"][1]["tool_calls"][0]["function"]["arguments"]) is kind


def test_the_template_decides_on_the_key_of_reasoning(tmp_path):
    (path := tmp_path / "own.jinja").write_text(
        "{% for m in messages %}{{ m.reasoning }}{{ m.content }}{% endfor %}"
    )
    _, (record,) = convert([{"messages": [HI, HELLO | {"thinking": "Hm."}]}], model=SMOL, chat_template=path)
    assert record["messages"][1] == HELLO | {"reasoning": "Hm."}


def test_a_column_of_several_types_becomes_text():
    summary, written = convert([chat("Hi", "Hello", id=1), chat("Hi", "Hello", id="b")])
    assert ([one["id"] for one in written], repairs(summary)) == (["1", "b"], {"column_types": 1})


def test_media_is_converted_without_a_processor():
    parts = [{"type": "image", "image": "/a.png"}, {"type": "text", "text": "What?"}]
    summary, (record,) = convert([chat(parts, "A chart.")], to="sharegpt")
    assert (record["conversations"][0]["value"], record["images"]) == ("<image>What?", ["/a.png"])
    assert any("leave out the media of 1 record" in note for note in summary["notes"])


def test_media_with_a_size_stays_in_its_part():
    sized = {"type": "image", "image": "/b.png", "width": 64, "height": 48}
    _, written = convert([chat("<image>", "One.", images=["/a.png"]), chat([sized], "Two.")])
    asked = [(one["messages"][0]["content"], one.get("images")) for one in written]
    assert asked == [([{"type": "image"}], ["/a.png"]), ([sized], None)]


def test_turns_are_joined_or_removed_only_where_they_would_be_refused(encodings, qwen3):
    record = {"messages": [say("system", ""), HI, say("user", "Anyone?"), HELLO]}
    assert convert([record], model=qwen3)[1] == [record]
    summary, written = convert([record], model="gpt-4o", trainer="openai")
    assert written == [chat("Hi\n\nAnyone?", "Hello")]
    assert repairs(summary) == {"repeated_roles": 1, "empty_system": 1}


@pytest.mark.parametrize("trainer", ["ms-swift", "llama-factory"])
def test_results_are_put_in_the_order_of_their_calls(tmp_path, qwen3, trainer):
    calls = [call(NAME, {"port": port}) | {"id": port} for port in "ab"]
    results = [say("tool", f"Tide {port}.", tool_call_id=port) for port in "ba"]
    record = {"messages": [HI, say("assistant", "", tool_calls=calls), *results, HELLO], "tools": TOOLS}
    path = write_jsonl(tmp_path / "in.jsonl", [record])
    summary, written = convert(path, model=qwen3, trainer=trainer, trainer_args={"template": "qwen3"})
    assert repairs(summary)["result_order"] == 1
    assert json.dumps(written).index("Tide a.") < json.dumps(written).index("Tide b.")


@pytest.mark.parametrize("key", ["say", "text"])
def test_one_line_is_a_record_whose_columns_the_config_names(tmp_path, qwen3, key):
    record = {"dialog": [{"who": "user", key: "Hi"}, {"who": "assistant", key: "Hello"}], "id": 1}
    write_jsonl(tmp_path / "one.jsonl", [record])
    entry = {"path": "one.jsonl", "type": "chat_template", "field_messages": "dialog"}
    entry["message_property_mappings"] = {"role": "who", "content": key}
    (tmp_path / "axolotl.yaml").write_text(yaml.safe_dump({"base_model": str(qwen3), "datasets": [entry]}))
    for data in (None, "one.jsonl"):
        assert convert(data, trainer="axolotl", trainer_config="axolotl.yaml")[1] == [record]


def test_a_bos_that_would_be_doubled_is_removed():
    summary, written = convert([{"text": "[CLS]Rain."}], model=bert_with_bos())
    assert (written, repairs(summary)) == ([{"text": "Rain."}], {"double_bos": 1})


def bert_with_bos():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("google-bert/bert-base-uncased", bos_token="[CLS]")


@pytest.mark.parametrize(
    ("record", "options", "reason"),
    [
        ({"messages": AGENT}, {"to": "alpaca"}, "alpaca cannot hold"),
        ({"prompt": "<|im_start|>user\nHi<|im_end|>\n", "completion": "No"}, {}, "chat format already"),
        ({"text": "Prose."}, {"to": "sharegpt"}, "sharegpt cannot hold documents"),
        ({"messages": [HI, HELLO | {"reasoning_content": "Hm."}]}, {"to": "openai"}, "cannot hold reasoning"),
        ({"messages": [HI, HELLO | {"weight": 0}, HI, HELLO]}, {"trainer": "trl"}, "would train a reply"),
        (
            chat("Hi", "Hello", "And?", "Bye"),
            {"trainer": "axolotl", "trainer_args": {"type": "alpaca"}},
            "not read the text 'Hi'",
        ),
    ],
)
def test_what_the_shape_cannot_hold_is_refused(record, options, reason):
    summary, written = convert([chat("Sun?", "No."), record], model=SMOL, **options)
    (rejected,) = read_jsonl("out.rejected.jsonl")
    assert len(written) == summary["written"] == summary["rejected"] == 1
    assert reason in rejected["convert_reason"] and record.items() <= rejected.items()


def test_a_prompt_stays_apart_from_its_completion_for_trl():
    options = {"model": SMOL, "trainer": "trl"}
    assert convert([plain := {"prompt": "Hi", "completion": "Hello"}], **options)[1] == [plain]
    assert convert([plain | {"system": "Be."}], **options)[1] == [
        {"prompt": [say("system", "Be."), HI], "completion": [HELLO]}
    ]
    assert convert([chat("Hi", "Hello", prompt="Hi")], **options)[1] == [
        chat("Hi", "Hello", original_prompt="Hi")
    ]


def test_the_entries_to_paste_read_the_output(tmp_path, qwen3):
    records = [{"messages": AGENT, "tools": TOOLS}, {"instruction": "Hi", "output": "Hello"}]
    arguments = {"template": "qwen"}
    summary, _ = convert(records, model=qwen3, trainer="llama-factory", trainer_args=arguments)
    (tmp_path / "dataset_info.json").write_text("{" + summary["outputs"][0]["entry"] + "}")
    arguments |= {"dataset": "out", "dataset_dir": "."}
    report = tokstat.analyze(None, model=qwen3, trainer="llama-factory", trainer_args=arguments)
    assert (report["records"]["read"], report["trainer"]["kept"]) == (2, summary["tokens"])

    summary, _ = convert(records, model=qwen3, trainer="axolotl")
    report = tokstat.analyze(
        None, model=qwen3, trainer="axolotl", trainer_args=yaml.safe_load(summary["outputs"][0]["entry"])
    )
    assert (report["records"]["read"], report["trainer"]["kept"]) == (2, summary["tokens"])


def test_ids_are_those_of_the_template_after_the_cut():
    records = [
        chat("Hi", "Hello", id=1),
        chat("Count.", "one two " * 40, id=2),
        {"prompt": "Hi", "chosen": "A", "rejected": "B"},
    ]
    summary, written = convert(records, model=SMOL, to="ids", max_length=50)
    for record, row in zip(records[:2], written, strict=True):
        (ids,) = stored_ids(auto_tokenizer(SMOL), record)
        start = len(
            auto_tokenizer(SMOL).apply_chat_template(
                record["messages"][:1], add_generation_prompt=True, return_dict=False
            )
        )
        assert (row["input_ids"], row["id"]) == (ids[:50], record["id"])
        assert row["labels"] == [-100] * start + ids[start:50] and row["attention_mask"] == [1] * len(
            ids[:50]
        )
    assert "cannot hold preference pairs" in summary["rejections"][0]["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "ids"}, "Name the model"),
        (
            {"to": "ids", "model": SMOL, "trainer": "ms-swift", "trainer_args": {"template": "qwen2_5"}},
            "no file of token ids",
        ),
        ({"max_length": 9, "model": SMOL}, "tokstat fit"),
        ({"to": "chatml"}, "sharegpt"),
        ({"to": "alpaca", "fields": {"prompt": "q", "response": "a"}}, "could be counted"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, message):
    with pytest.raises(tokstat.TokstatError, match=message):
        convert([chat("Hi", "Hello")], **options)
    assert not [*tmp_path.iterdir()]


def test_the_order_and_the_bytes_do_not_depend_on_the_workers(tmp_path, request):
    path = write_jsonl(
        tmp_path / "in.jsonl", [{"instruction": f"Say {at}", "output": "So."} for at in range(150)]
    )

    def written(**options):
        tokstat.convert(path, to="sharegpt", output="out.jsonl", **options)
        return (tmp_path / "out.jsonl").read_bytes()

    alone = written(workers=1)
    assert [one["conversations"][0]["value"] for one in read_jsonl("out.jsonl")] == [
        f"Say {at}" for at in range(150)
    ]
    request.getfixturevalue("small_shards")
    with ThreadPoolExecutor(3) as threads:
        assert alone == written(workers=2) == written(executor=threads)


def test_the_command(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [chat("Hi", "Hello"), {"messages": AGENT}])
    shown = invoke("convert", path, "-o", "out.jsonl")
    assert shown.exit_code == 0 and "Arguments were made" in shown.stdout
    piped = invoke("convert", path, "--to", "alpaca", "-o", "-", "--json")
    assert piped.exit_code == 1 and json.loads(piped.stdout)["output"] == "Hello"
    assert json.loads(piped.stderr)["rejections"][0]["line"] == 2


CHOICES = [{"message": HELLO, "finish_reason": "length"}, {"message": say("assistant", "Yes?")}]
SPAN = {"gen_ai.input.messages": [HI], "gen_ai.output.messages": [HELLO]}


@pytest.mark.parametrize(
    ("record", "fields", "others"),
    [
        (
            {"body": {"model": "m", "messages": [HI]}, "response": {"usage": 3, "choices": CHOICES}},
            {},
            {"original_body": {"model": "m"}, "original_response": {"usage": 3, "choices": CHOICES}},
        ),
        (
            {"body": json.dumps({"seed": 0, "messages": [HI]}), "response": {"choices": CHOICES[:1]}},
            {},
            {"original_body": {"seed": 0}, "original_response": {"choices": [{"finish_reason": "length"}]}},
        ),
        ({"attributes": SPAN | {"user": "a"}}, {}, {"original_attributes": {"user": "a"}}),
        ({"d": {"turns": [HI, HELLO], "score": 3}}, {"messages": "d.turns"}, {"original_d": {"score": 3}}),
        (
            {"q": "Hi", "a": ["Hello", "Yes?"]},
            {"prompt": "q", "response": "a.0"},
            {"original_a": ["Hello", "Yes?"]},
        ),
    ],
)
def test_the_rest_of_a_column_that_is_read_in_part_is_kept(record, fields, others):
    assert convert([record], fields=fields)[1] == [{"messages": [HI, HELLO]} | others]


@pytest.mark.parametrize(
    ("turns", "others"),
    [
        (
            {"messages": [HI, HELLO]},
            {"response_format": {"type": "json_object"}, "duration": 3.5, "width": 1},
        ),
        ({"history": [HI, HELLO]}, {"info": {"exit_status": "submitted"}, "trajectory": [{"action": "ls"}]}),
        ({"question": "Hi", "answer": "Hello"}, {"reasoning": {"effort": "high"}}),
    ],
)
def test_a_column_that_only_has_the_name_of_a_read_one_is_kept(turns, others):
    assert convert([turns | others])[1] == [{"messages": [HI, HELLO]} | others]


def text(words, **more):
    return {"type": "text", "text": words, **more}


def event(role, words, **more):
    return {"type": role, "message": say(role, words), **more}


CACHED = {"cache_control": {"type": "ephemeral"}}
HIDDEN = {"type": "redacted_thinking", "data": "abc"}
UNREAD = [
    ("messages", [say("user", [text("Hi", **CACHED)]), HELLO]),
    ("messages", [HI, say("assistant", [text("Hel", citations=[{"url": "a"}]), text("lo")])]),
    ("messages", [HI, say("assistant", [HIDDEN, text("Hello")])]),
    ("messages", [say("user", [{"text": "Hi"}, {"cachePoint": {"type": "default"}}]), HELLO]),
    ("messages", [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello", "id": "run-1"}]),
    ("events", [event("user", "Hi", timestamp="noon"), event("assistant", "Hello")]),
    ("events", [event("user", "Hi"), event("user", "Look.", isSidechain=True), event("assistant", "Hello")]),
    ("tools", [{"type": "web_search"}]),
]


@pytest.mark.parametrize("spell", [list, json.dumps])
@pytest.mark.parametrize(("key", "value"), UNREAD)
def test_what_is_not_read_inside_turns_is_kept(key, value, spell):
    record = {key: spell(value)} | ({"messages": [HI, HELLO]} if key == "tools" else {})
    assert convert([record])[1] == [{"messages": [HI, HELLO], f"original_{key}": json.dumps(value)}]


def test_unread_parts_are_kept_in_a_request_a_bare_list_and_a_mixture(tmp_path):
    turns = UNREAD[0][1]
    kept = {"messages": [HI, HELLO], "original_messages": json.dumps(turns)}
    assert convert(write_jsonl(tmp_path / "lists.jsonl", [turns]))[1] == [kept]
    assert convert([{"params": {"messages": turns}}])[1][0]["original_params"] == {
        "messages": json.dumps(turns)
    }
    sources = [
        write_jsonl(tmp_path / "a.jsonl", [{"messages": turns}]),
        write_jsonl(tmp_path / "b.jsonl", [{"instruction": "Sun?", "output": "No."}]),
    ]
    tokstat.mix(
        {str(one): 0.5 for one in sources}, budget=2, by="samples", output="mix.jsonl", model=SMOL, workers=1
    )
    assert any(kept.items() <= one.items() for one in read_jsonl("mix.jsonl"))


def test_turns_that_are_read_whole_are_not_kept_twice():
    used = {"type": "tool_use", "id": "a", "name": NAME, "input": {"port": "north"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Low."}
    turns = [say("user", [text("H"), text(""), text("i")]), say("assistant", [used]), say("user", [result])]
    _, (record,) = convert([{"messages": [*turns, HELLO], "tools": json.dumps(TOOLS)}])
    assert record.keys() == {"messages", "tools"}


def test_nested_rollouts_convert_through_fields(shared, qwen3):
    path, request = shared / "corpus/nemo-gym/ns_tools_rollouts.jsonl", "responses_create_params"
    fields = {"messages": f"{request}.input", "response": "response.output", "tools": f"{request}.tools"}
    _, written = convert(path, model=qwen3, fields=fields)
    lengths = [len(stored_ids(auto_tokenizer(qwen3), record)[0]) for record in written]
    assert sum(lengths) == tokstat.analyze(path, model=qwen3, fields=fields, workers=1)["total_tokens"]["sum"]
    for stored, record in zip(read_jsonl(path), written, strict=True):
        assert json.loads(record["original_response"]["output"]) == stored["response"]["output"]


def test_a_side_that_ends_within_the_others_prompt_shares_none(qwen3):
    chosen, rejected = [HI, HELLO, say("user", "And?"), say("assistant", "Bye")], [HI, HELLO]
    pair = Pair(*(Conversation(one, "messages", completion_start=len(one) - 1) for one in (chosen, rejected)))
    written, tokenizer = WRITERS["messages"](pair, {}), auto_tokenizer(qwen3)
    assert stored_ids(tokenizer, written) == stored_ids(tokenizer, {"chosen": chosen, "rejected": rejected})


def test_a_reply_that_is_json_is_no_column_with_a_rest():
    reply = '{"a": 1, "b": [{"c": 2}]}'
    assert convert([{"question": "Hi", "answer": reply}])[1] == [{"messages": [HI, say("assistant", reply)]}]


def test_other_columns_are_not_taken_for_masks_of_the_ids(qwen3):
    others = {"labels": ["news"], "weights": [1, 0, 0], "seq_lengths": [1]}
    ids = auto_tokenizer(qwen3).encode("a b c")
    row = {"input_ids": ids, "attention_mask": [1, 1, 1], "labels": ids}
    _, written = convert([{"text": "a b c"} | others], to="ids", model=qwen3)
    assert written == [row | {f"original_{key}": value for key, value in others.items()}]
    _, written = convert([{"input_ids": ids, "token_mask": [0, 1, 1]}], to="ids", model=qwen3)
    assert written == [row | {"labels": [-100, *ids[1:]]}]


def test_no_record_is_moved_to_make_the_file_load(tmp_path, monkeypatch):
    monkeypatch.setattr("tokstat.sources.loadable.START_BYTES", 100)
    records = [*({"text": f"Day {number}."} for number in range(20)), {"text": "Late.", "note": "a"}]
    with pytest.raises(tokstat.TokstatError, match=r"'note' first has text in record 21.*\.parquet"):
        convert(records)
    assert not (tmp_path / "out.jsonl").exists()
    tokstat.convert(records, output="out.json", workers=1)
    assert json.loads((tmp_path / "out.json").read_text()) == records


@pytest.mark.parametrize("keys", [("prompt", "completion"), ("question", "answer")])
def test_a_prompt_does_not_become_trained_under_trl(qwen3, keys):
    exchange = dict(zip(keys, ([HI], [HELLO]), strict=True))
    summary, written = convert([{"messages": [HI, HELLO]}, exchange], model=qwen3, trainer="trl")
    assert len(written) == 1
    assert "Set assistant_only_loss: true" in summary["rejections"][0]["message"]
    assert convert([exchange], model=qwen3, trainer="trl")[1] == [{"prompt": [HI], "completion": [HELLO]}]


def test_each_reason_and_each_output_is_counted(tmp_path, install_trl):
    install_trl("1.20.0")
    broken = [{"messages": [HI, HELLO] * turns + [HI | {"content": 5}]} for turns in (1, 2)]
    write_jsonl(tmp_path / "a.jsonl", [{"messages": [HI, HELLO]}, *broken])
    write_jsonl(tmp_path / "b.jsonl", [{"prompt": [HI], "completion": [HELLO]}] * 3)
    entries = json.dumps([{"path": "json", "data_files": name} for name in ("a.jsonl", "b.jsonl")])
    options = "-m", SMOL, "--trainer", "trl", "--trainer-arg", f"datasets={entries}", "-o", "out.jsonl"
    screen = " ".join(invoke("convert", *options).stdout.split())
    assert "out.a.jsonl 1 2 out.b.jsonl 0 3" in screen and "to out.a.jsonl. out.b.jsonl is empty" in screen
    assert screen.index("3 b.jsonl:1 and 2 more") < screen.index("2 a.jsonl:2 and 1 more")
    (found,) = tokstat.analyze(["out.a.jsonl", "out.b.jsonl"], model=SMOL)["findings"]
    assert "kept no record" in found["advice"]
    remedy = "--trainer-arg", "assistant_only_loss=true"
    assert "out.b.jsonl 3 0" in " ".join(invoke("convert", *options, *remedy).stdout.split())
    fitted = json.loads(invoke("fit", *options, "--json").stdout)["outputs"]
    assert [one["written"] for one in fitted] == [len(read_jsonl(one["output"])) for one in fitted] != [0, 0]
