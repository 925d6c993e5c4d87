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
from tests.support import SAMPLES, auto_tokenizer, chat, invoke, read_jsonl, reference_length, write_jsonl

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


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"content": "Prose.", "text": "Prose.", "id": 1}, {"text": "Prose.", "content": "Prose.", "id": 1}),
        (
            {"question": "Hi", "chosen": "Yes", "rejected": "No", "system": "Be."},
            {
                "prompt": [{"role": "system", "content": "Be."}, {"role": "user", "content": "Hi"}],
                "chosen": [{"role": "assistant", "content": "Yes"}],
                "rejected": [{"role": "assistant", "content": "No"}],
            },
        ),
        (
            {"prompt": chat("2+3?")["messages"], "answer": "5"},
            {"prompt": chat("2+3?")["messages"], "answer": "5"},
        ),
        ({"prompt": "Hi", "completion": "No", "label": False}, chat("Hi", "No", label=False)),
        ({"input_ids": [1, 2], "id": 1 << 70}, {"input_ids": [1, 2], "id": 1 << 70}),
    ],
)
def test_each_kind_has_one_shape(tmp_path, stored, expected):
    write_jsonl(tmp_path / "c.jsonl", [stored])
    tokstat.mix({"c.jsonl": 1}, budget=1, by="samples", output="out.jsonl")
    assert read_jsonl("out.jsonl") == [expected | {"source": "c.jsonl"}]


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
