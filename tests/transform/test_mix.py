"""`mix`, with the shares counted again by transformers."""

import base64
import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokstat
from tests.support import (
    SAMPLES,
    SMOL,
    auto_tokenizer,
    chat,
    invoke,
    read_jsonl,
    reference_length,
    write_jsonl,
)

# Generation tags, so that transformers says which tokens are trained.
MARKED = """{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{%- if m.role == 'assistant' %}
{%- generation %}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>
{%- endgeneration %}{%- else %}{{ m.content }}<|im_end|>{% endif %}{%- endfor %}"""


@pytest.fixture(autouse=True)
def two_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", [chat(f"Ask {at}", "word " * (at % 9 + 1), id=at) for at in range(300)])
    (tmp_path / "b.csv").write_text(
        "question,answer,source\n" + "".join(f"Sum {n},It is {n},web\n" for n in range(40))
    )


@pytest.mark.parametrize("by", ["trainable", "tokens"])
def test_three_shapes_meet_their_shares(shared, tmp_path, qwen3, by):
    names = (
        "llama-factory/alpaca_en_demo.json",
        "llama-factory/glaive_toolcall_en_demo.json",
        "gsm8k/train.jsonl",
    )
    shares = dict(zip((str(shared / "corpus" / name) for name in names), (0.5, 0.2, 0.3), strict=True))
    (template := tmp_path / "marked.jinja").write_text(MARKED)
    options = {"chat_template": template} if by == "trainable" else {}
    summary = tokstat.mix(shares, model=qwen3, budget="100k", by=by, output="out.jsonl", workers=1, **options)
    counts, records = Counter(), read_jsonl("out.jsonl")
    for record in records:
        assert record.keys() <= {"messages", "tools", "source"}
        if by == "tokens":
            counts[record["source"]] += reference_length(qwen3, record)
            continue
        encoded = auto_tokenizer(qwen3).apply_chat_template(
            record["messages"], record.get("tools"), chat_template=MARKED, return_assistant_tokens_mask=True
        )
        counts[record["source"]] += sum(encoded["assistant_masks"])
    assert counts == {part["source"]: part["achieved"] for part in summary["sources"]}
    assert counts == pytest.approx({name: share * 100_000 for name, share in shares.items()}, rel=0.01)
    assert len({record["source"] for record in records[:30]}) == 3


def test_a_seed_repeats_the_bytes_on_any_workers(tmp_path, request):
    def written(**options):
        tokstat.mix(
            ["a.jsonl=80%", "b.csv=.2"], tokenizer="simple", budget=300, output="out.jsonl", **options
        )
        return (tmp_path / "out.jsonl").read_bytes()

    alone = written(seed=5, workers=1)
    request.getfixturevalue("small_shards")
    with ThreadPoolExecutor(3) as threads:
        assert alone == written(seed=5, workers=2) == written(seed=5, executor=threads) != written(workers=1)


def test_a_small_source_says_what_is_possible(tmp_path):
    def mix(**options):
        return tokstat.mix(
            {"a.jsonl": 0.5, "b.csv": 0.5}, tokenizer="simple", by="samples", output="out.jsonl", **options
        )

    with pytest.raises(
        tokstat.TokstatError, match=r"b.csv has 40 .*\n.*--budget 80 or less, or --max-repeats 3 "
    ):
        mix(budget=200)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "b.csv"]
    assert mix(budget=80)["samples"] == 80
    assert [part["repeats"] for part in mix(budget=200, max_repeats=3)["sources"]] == [1 / 3, 2.5]
    uses = Counter((one["source"], one["messages"][0]["content"]) for one in read_jsonl("out.jsonl"))
    assert Counter((source, count) for (source, _), count in uses.items()) == {
        ("a.jsonl", 1): 100,
        ("b.csv", 2): 20,
        ("b.csv", 3): 20,
    }


def test_the_rules_apply_before_the_draw(tmp_path):
    leaked = "How many ferries leave the northern pier before nine?"
    good = [chat(f"Sum {at}", f"It is {at}") for at in range(39, 50)]
    bad = [
        chat("Long", "word " * 200),
        chat(leaked, "Two"),
        {"text": "Prose."},
        {"unknown": 1},
        chat("No reply"),
    ]
    write_jsonl(tmp_path / "c.jsonl", bad + good)
    rules = {
        "max_length": 50,
        "tokenizer": "simple",
        "dedupe": True,
        "against": write_jsonl(tmp_path / "test.jsonl", [{"prompt": leaked}]),
    }
    summary = tokstat.mix(
        {"b.csv": 0.5, "c.jsonl": 0.5}, budget=80, max_repeats=9, output="out.jsonl", **rules
    )
    lines = {reason["rule"]: [one["line"] for one in reason["offenders"]] for reason in summary["reasons"]}
    assert lines == {
        "max-length": [1],
        "leaked": [2],
        "shape": [3],
        "invalid_record": [4],
        "empty": [5],
        "duplicate": [6],
    }
    records = read_jsonl("out.jsonl")
    assert all(
        one["messages"] in [g["messages"] for g in good[1:]] for one in records if one["source"] == "c.jsonl"
    )
    assert {one.get("original_source") for one in records} == {"web", None}


FAILED = {"type": "tool_result", "tool_use_id": "1", "content": "No pier.", "is_error": True}
USED = {"type": "tool_use", "id": "1", "name": "look", "input": {}}


@pytest.mark.parametrize(
    "stored",
    [
        {"content": "Prose.", "text": "Prose.", "id": 1},
        {"question": "Hi", "chosen": "Yes", "rejected": "No", "system": "Be."},
        {"prompt": chat("2+3?")["messages"], "answer": "5"},
        {"prompt": "Hi", "completion": "Go away.", "label": False},
        {"prompt": "Hi", "completion": "Hello", "score": 0.5},
        {"input_ids": [1, 2], "id": 1 << 60},
        chat(
            [{"type": "image"}, {"type": "text", "text": "What?"}],
            [{"type": "text", "text": "A chart."}],
            images=[str(SAMPLES / "media" / "chart.png")],
        ),
    ],
)
def test_sources_of_one_shape_keep_it(tmp_path, encodings, stored):
    for name in ("c.jsonl", "d.jsonl"):
        write_jsonl(tmp_path / name, [stored])
    tokstat.mix({"c.jsonl": 0.5, "d.jsonl": 0.5}, model="gpt-4o", budget=2, by="samples", output="out.jsonl")
    written = sorted(read_jsonl("out.jsonl"), key=lambda record: record["source"])
    assert written == [stored | {"source": name} for name in ("c.jsonl", "d.jsonl")]


def test_a_text_beside_image_parts_becomes_a_part(tmp_path, encodings):
    """datasets 4.0 loads no file in which one content is a list and another is text."""
    request = [{"type": "image"}, {"type": "text", "text": "What?"}]
    images = [str(SAMPLES / "media" / "chart.png")]
    write_jsonl(tmp_path / "c.jsonl", [chat(request, "A chart.", images=images)])
    summary = tokstat.mix({"c.jsonl": 1}, model="gpt-4o", budget=1, by="samples", output="out.jsonl")
    reply = [{"type": "text", "text": "A chart."}]
    assert read_jsonl("out.jsonl") == [chat(request, reply, images=images, source="c.jsonl")]
    assert "To give its values one type, the column 'messages' was changed in 1 record." in summary["notes"]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"problem": "2+3?", "solution": "Add: 5.", "answer": "5"}, chat("2+3?", "Add: 5.", answer="5")),
        (
            {"instruction": "Say", "input": "it", "context": "c", "output": "It"},
            chat("Say\nit", "It", context="c"),
        ),
        (
            {"conversation": [{"input": "Hi", "output": "No", "loss": False}]},
            {
                "messages": [
                    *chat("Hi")["messages"],
                    {"role": "assistant", "content": "No", "loss": False, "weight": 0},
                ]
            },
        ),
        (
            {"query": "Hi", "response": "Yes", "source": "web", "original_source": "book"},
            chat("Hi", "Yes", original_source="book", original_original_source="web"),
        ),
    ],
)
def test_sources_of_several_shapes_become_messages_and_lose_no_column(tmp_path, stored, expected):
    write_jsonl(tmp_path / "c.jsonl", [stored])
    tokstat.mix({"c.jsonl": 0.5, "a.jsonl": 0.5}, budget=2, by="samples", output="out.jsonl")
    assert expected | {"source": "c.jsonl"} in read_jsonl("out.jsonl")


def test_infinity_survives(tmp_path):
    write_jsonl(tmp_path / "c.jsonl", [chat("Hi", "Yes", score=float("inf"))])
    tokstat.mix({"c.jsonl": 1}, budget=1, by="samples", output="out.parquet")
    assert pq.read_table("out.parquet")["score"].to_pylist() == [float("inf")]


def test_a_failed_call_stays_one(tmp_path):
    write_jsonl(tmp_path / "c.jsonl", [chat("Look.", [USED], [FAILED], "None.")])
    tokstat.mix({"c.jsonl": 0.5, "b.csv": 0.5}, budget=2, by="samples", output="out.jsonl")
    (record,) = (one for one in read_jsonl("out.jsonl") if one["source"] == "c.jsonl")
    assert record["messages"][2] == {
        "role": "tool",
        "content": "No pier.",
        "tool_call_id": "1",
        "is_error": True,
    }


def test_arguments_get_one_type(tmp_path, qwen3):
    for name, arguments in (("c.jsonl", {"pier": 1}), ("d.jsonl", '{"pier":2}')):
        call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
        reply = {"role": "assistant", "content": "", "tool_calls": [call]}
        write_jsonl(tmp_path / name, [{"messages": [*chat("Look.")["messages"], reply]}])
    shares = {"c.jsonl": 0.5, "d.jsonl": 0.5}
    summary = tokstat.mix(shares, model=qwen3, budget=2, by="samples", output="out.jsonl")
    assert "Repaired in converting: Arguments were made JSON text, or objects." in summary["notes"]
    written = [
        one["messages"][1]["tool_calls"][0]["function"]["arguments"] for one in read_jsonl("out.jsonl")
    ]
    assert sorted(written) == ['{"pier": 1}', '{"pier":2}']


def test_a_source_column_that_is_trained_on_stays(tmp_path):
    write_jsonl(tmp_path / "c.jsonl", [stored := {"source": "Bonjour", "target": "Hello"}])
    fields = {"prompt": "source", "response": "target"}
    tokstat.mix({"c.jsonl": 1}, fields=fields, budget=1, by="samples", output="out.jsonl")
    assert read_jsonl("out.jsonl") == [stored | {"mix_source": "c.jsonl"}]


def test_a_stray_record_of_another_kind_fails_the_command(tmp_path):
    write_jsonl(tmp_path / "c.jsonl", [chat("Hi", "Yes"), chat("Ho", "No"), {"text": "Prose."}])
    shown = invoke("mix", "c.jsonl=1", "--budget", 2, "--by", "samples", "-o", "out.jsonl")
    assert shown.exit_code == 1 and "c.jsonl:3" in shown.stdout


def test_frames_and_files_are_sources():
    table = pa.Table.from_pylist([{"instruction": f"Say {at}", "output": "So."} for at in range(9)])
    sources = {"table": (table, 0.25), "b.csv": 0.5, "list": ([chat("Hi", "Yes"), chat("Ho", "No")], "25%")}
    tokstat.mix(sources, budget=8, by="samples", output="out.jsonl")
    records = read_jsonl("out.jsonl")
    assert Counter(one["source"] for one in records) == {"table": 2, "b.csv": 4, "list": 2}
    assert {one["messages"][1]["content"] for one in records if one["source"] == "table"} == {"So."}
    tokstat.mix([(table, 1)], budget=9, by="samples", output="out.jsonl")
    assert sorted(one["instruction"] for one in read_jsonl("out.jsonl")) == table["instruction"].to_pylist()


def test_only_the_chosen_split_of_a_dataset_is_drawn(tmp_path):
    (tmp_path / "set").mkdir()
    for split in ("train", "test"):
        write_jsonl(tmp_path / "set" / f"{split}.jsonl", [chat(f"{split} {at}", "Yes") for at in range(6)])
    tokstat.mix({"set": 0.5, "a.jsonl": 0.5}, split="train[2:]", budget=8, by="samples", output="out.jsonl")
    asked = sorted(one["messages"][0]["content"] for one in read_jsonl("out.jsonl") if one["source"] == "set")
    assert asked == [f"train {at}" for at in range(2, 6)]


@pytest.mark.parametrize("output", ["out/deep/mix.jsonl", "mix.parquet"])
def test_media_resolves_from_the_output(tmp_path, encodings, output):
    shutil.copytree(SAMPLES / "media", tmp_path / "one" / "media")
    (tmp_path / "out" / "deep").mkdir(parents=True)
    png = (SAMPLES / "media" / "screen.png").read_bytes()
    inline = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"},
    }
    low = {"type": "image_url", "image_url": {"url": "media/screen.png", "detail": "low"}}
    marked = chat("<image>What?", "A chart.", images=["media/chart.png"])
    write_jsonl(tmp_path / "one" / "a.jsonl", [marked, chat([inline], "Dialog."), chat([low], "Blur.")])
    row = chat("<image>And?", "That.", images=[{"bytes": png, "path": None}], at=datetime(2026, 1, 2))
    pq.write_table(pa.Table.from_pylist([row]), "b.parquet")
    tokstat.mix(
        {"one/a.jsonl": 0.75, "b.parquet": 0.25}, model="gpt-4o", budget=4, by="samples", output=output
    )
    before, after = (tokstat.table(data, model="gpt-4o") for data in (["one/a.jsonl", "b.parquet"], output))
    for column in ("image", "total"):
        assert sorted(after[column].to_pylist()) == sorted(before[column].to_pylist())


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["a.jsonl"], {}, "a.jsonl needs a share"),
        (["a.jsonl=30", "b.csv=70"], {}, "or a.jsonl=30%, not '30'"),
        (["a.jsonl=nan"], {}, "needs a share"),
        (["a.jsonl=0.3", "b.csv=0.3"], {}, "add up to 60.0%"),
        (["a.jsonl=0.5", "./a.jsonl=0.5"], {}, "one share"),
        ([chat("Hi")], {}, "takes paths with shares"),
        (["a.jsonl=1"], {"budget": None}, "as in --budget"),
        (["a.jsonl=1"], {"budget": "1.5"}, "--budget takes a whole number"),
        (["a.jsonl=1"], {"shard": "0/2"}, "no --shard"),
        (["a.jsonl=1"], {"min_length": 999}, "none of the 300 records"),
        (["a.jsonl=1"], {"output": "a.jsonl"}, "also an input"),
        (["a.jsonl=0.5", f"{SAMPLES / 'preferences.jsonl'}=0.5"], {}, "holds preference pairs"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, sources, options, message):
    with pytest.raises(tokstat.TokstatError, match=message):
        tokstat.mix(sources, tokenizer="simple", **{"budget": 10, "output": "out.jsonl"} | options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "b.csv"]


def test_the_command():
    flags = ["a.jsonl=0.75", "b.csv=25%", "--budget", "0.1k", "--by", "samples"]
    shown = invoke("mix", *flags, "-o", "out.jsonl")
    assert ["b.csv", "25.0%", "25.0%", "0.62", "25"] in [
        line.split()[:5] for line in shown.stdout.splitlines()
    ]
    piped = invoke("mix", *flags, "-o", "-", "--json")
    assert [*map(json.loads, piped.stdout.splitlines())] == read_jsonl("out.jsonl")
    assert json.loads(piped.stderr)["samples"] == 100


def test_both_sides_of_a_pair_count(tmp_path, qwen3):
    asked, *replies = chat("Hi", "Hello, and welcome.")["messages"] + [
        {"role": "assistant", "content": "No."}
    ]
    pair = {"prompt": [asked], "chosen": replies[:1], "rejected": replies[1:]}
    render = auto_tokenizer(qwen3).apply_chat_template
    both = sum(len(render([asked, reply], return_dict=False)) for reply in replies)
    summary = tokstat.mix(
        [([pair] * 5, 1)], model=qwen3, budget=2 * both, by="tokens", output=tmp_path / "out.jsonl", workers=1
    )
    assert (summary["samples"], summary["tokens"]) == (2, 2 * both)


def test_values_that_became_text_are_reported(tmp_path):
    sources = [([{"text": "a", "id": 1}], 0.5), ([{"text": "b", "id": "x"}], 0.5)]
    summary = tokstat.mix(sources, budget=2, by="samples", output=tmp_path / "out.jsonl", workers=1)
    assert "To give its values one type, the column 'id' was changed in 1 record." in summary["notes"]


def test_an_estimate_names_its_cause(tmp_path):
    options = {"budget": 3, "by": "samples", "model": SMOL, "output": tmp_path / "out.jsonl"}
    summary = tokstat.mix({SAMPLES / "agent.jsonl": 1}, **options)
    assert not summary["exact"] and any("the finding reshaped" in note for note in summary["notes"])
