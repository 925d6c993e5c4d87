"""The real TRL loads what `convert`, `fit` and `mix` write, and trains on what their summaries say."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import tokstat
from tests.support import SMOL, chat, invoke, read_jsonl, write_jsonl
from tests.transform.test_law import generate

pytest.importorskip("trl", reason="needs torch and TRL")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")]


def loaded(path, model, settings):
    """The ids and labels of each row that TRL makes."""
    from tests.trainers.test_real_trl import real_trainer

    dataset = {"path": "parquet" if path.suffix == ".parquet" else "json", "data_files": str(path)}
    trainer = real_trainer("sft", model, [dataset], settings, path.parent)
    return [(row["input_ids"], row["labels"]) for row in trainer.train_dataset]


def figures(rows):
    return sum(len(ids) for ids, _ in rows), sum(label != -100 for _, labels in rows for label in labels)


def test_from_raw_files_to_the_trainer(tmp_path, qwen3):
    settings = {"max_length": 400, "assistant_only_loss": True}
    options = {"model": qwen3, "trainer": "trl", "trainer_args": settings, "workers": 1}
    raw = [
        write_jsonl(tmp_path / f"{shape}.jsonl", generate(shape, 2))
        for shape in ("sharegpt", "alpaca", "anthropic")
    ]

    summary = tokstat.convert(raw, output=(chats := tmp_path / "chats.jsonl"), **options)
    rows = loaded(chats, qwen3, settings)
    assert (len(rows), figures(rows)) == (36, (summary["tokens"], summary["trainable"]))

    summary = tokstat.convert(chats, to="ids", output=(ids := tmp_path / "ids.jsonl"), **options)
    assert [(row["input_ids"], row["labels"]) for row in read_jsonl(ids)] == rows
    assert loaded(ids, qwen3, settings | yaml.safe_load(summary["outputs"][0]["entry"])) == rows

    summary = tokstat.fit(chats, output=(fitted := tmp_path / "fit.parquet"), **options)
    assert summary["pieces"] > summary["rewritten"] > 0
    assert figures(loaded(fitted, qwen3, settings)) == (
        summary["written_tokens"],
        summary["trainable"]["fit"],
    )

    shares = dict(zip(raw, (0.4, 0.3, 0.3), strict=True))
    summary = tokstat.mix(shares, budget=1500, output=(mixed := tmp_path / "mix.jsonl"), **options)
    assert figures(loaded(mixed, qwen3, settings)) == (summary["tokens"], summary["trainable"])


@pytest.mark.parametrize("trainer", [None, "trl"])
def test_a_mixture_of_prompts_and_completions_trains_no_prompt(tmp_path, trainer):
    records = [
        {"prompt": f"What is {at} and {at}, if you please?", "completion": f" {2 * at}"} for at in range(6)
    ]
    whole = write_jsonl(tmp_path / "whole.jsonl", records)
    shares = {write_jsonl(tmp_path / f"{at}.jsonl", records[at::2]): 0.5 for at in (0, 1)}
    tokstat.mix(shares, model=SMOL, trainer=trainer, budget=6, by="samples", output=tmp_path / "mix.jsonl")
    assert sorted(loaded(tmp_path / "mix.jsonl", SMOL, {})) == sorted(loaded(whole, SMOL, {}))


@pytest.mark.parametrize("command", ["convert", "mix"])
def test_template_arguments_of_only_some_records(tmp_path, command):
    """TRL stops at the null that a record without them would get."""
    template = tmp_path / "mood.jinja"
    template.write_text("{{ mood | default('calm') }}{% for m in messages %} {{ m.content }}{% endfor %}")
    settings = {"chat_template_path": str(template)}
    records = [chat("Why?", "Frost."), chat("How?", "Thaw.") | {"chat_template_kwargs": {"mood": "grim"}}]
    paths = [write_jsonl(tmp_path / f"{at}.jsonl", [record]) for at, record in enumerate(records)]
    options = {"model": SMOL, "trainer": "trl", "trainer_args": settings}

    def write(output):
        if command == "convert":
            return tokstat.convert(paths, output=output, **options)
        return tokstat.mix(dict.fromkeys(paths, 0.5), budget=2, by="samples", output=output, **options)

    assert any("got one" in note for note in write(tmp_path / "out.jsonl")["notes"])
    apart = [row for path in paths for row in loaded(path, SMOL, settings)]
    assert sorted(loaded(tmp_path / "out.jsonl", SMOL, settings)) == sorted(apart)
    with pytest.raises(tokstat.TokstatError, match=r"only some records have .* Name a \.jsonl file"):
        write(tmp_path / "out.parquet")


def test_template_arguments_of_only_one_dataset(tmp_path):
    from tests.trainers.test_real_trl import real_trainer

    records = [chat("Why?", "Frost."), chat("How?", "Thaw.") | {"chat_template_kwargs": {"mood": "grim"}}]
    paths = [write_jsonl(tmp_path / f"{at}.jsonl", [record]) for at, record in enumerate(records)]

    def datasets(files):
        return [{"path": "json", "data_files": str(file)} for file in files]

    config = tmp_path / "sft.yaml"
    config.write_text(yaml.safe_dump({"model_name_or_path": SMOL, "datasets": datasets(paths)}))
    summary = tokstat.convert(trainer="trl", trainer_config=config, output=tmp_path / "out.jsonl")
    written = [row for one in summary["outputs"] for row in read_jsonl(one["output"])]
    joined = datasets([write_jsonl(tmp_path / "joined.jsonl", written)])
    assert len(real_trainer("sft", SMOL, joined, {}, tmp_path).train_dataset) == 2


@pytest.mark.parametrize("column", ["labels", "assistant_masks"])
def test_labels_or_a_mask_of_only_some_rows_of_ids(tmp_path, column):
    records = [
        {"input_ids": [5, 6, 7]},
        {"input_ids": [8, 9], column: [-100, 9] if column == "labels" else [0, 1]},
    ]
    data = write_jsonl(tmp_path / "ids.jsonl", records)
    tokstat.convert(data, model=SMOL, trainer="trl", output=tmp_path / "out.jsonl")
    assert loaded(tmp_path / "out.jsonl", SMOL, {}) == [([5, 6, 7], [5, 6, 7]), ([8, 9], [-100, 9])]


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_labels_are_not_made_up_beside_a_mask(tmp_path, name):
    records = [{"input_ids": [5, 6], "assistant_masks": [0, 1]}, {"input_ids": [8, 9], "labels": [-100, 9]}]
    with pytest.raises(tokstat.TokstatError, match="only some records have"):
        tokstat.convert(records, model=SMOL, trainer="trl", output=tmp_path / name)


@pytest.mark.parametrize("to", [None, "messages", "ids"])
def test_a_column_of_class_labels_beside_chats(tmp_path, to):
    data, options = (
        write_jsonl(tmp_path / "in.jsonl", [chat("Why?", "Frost.") | {"labels": 1}]),
        {"model": SMOL, "trainer": "trl"},
    )
    with pytest.raises(TypeError):
        loaded(data, SMOL, {})
    assert tokstat.TokenCounter(**options).measure(read_jsonl(data)[0])["findings"] == ["trainer_stops"]
    summary = tokstat.convert(data, to=to, output=tmp_path / "out.jsonl", **options)
    assert read_jsonl(tmp_path / "out.jsonl")[0]["original_labels"] == 1
    assert figures(loaded(tmp_path / "out.jsonl", SMOL, {})) == (summary["tokens"], summary["trainable"])


def test_labels_for_each_token_of_a_text_are_taken(tmp_path):
    ((ids, _),) = loaded(write_jsonl(tmp_path / "bare.jsonl", [{"text": "Frost and thaw."}]), SMOL, {})
    data = write_jsonl(tmp_path / "in.jsonl", [{"text": "Frost and thaw.", "labels": [-100, *ids[1:]]}])
    assert loaded(data, SMOL, {}) == [(ids, [-100, *ids[1:]])]
    report = tokstat.analyze(data, model=SMOL, trainer="trl")
    assert (report["total_tokens"]["sum"], report["exact"]) == (len(ids), False)


def test_columns_that_are_not_read_are_not_filled(tmp_path):
    plain = chat("Why?", "Frost.")
    for extra, entry in (
        ({"completion_mask": [1]}, {}),
        ({"chat_template_kwargs": {"a": 1}}, {"columns": ["messages"]}),
    ):
        data = write_jsonl(tmp_path / "in.jsonl", records := [plain, plain | extra])
        datasets = [{"path": "json", "data_files": str(data), **entry}]
        config = tmp_path / "sft.yaml"
        config.write_text(yaml.safe_dump({"model_name_or_path": SMOL, "datasets": datasets}))
        tokstat.fit(trainer="trl", trainer_config=config, output=tmp_path / "out.jsonl")
        assert read_jsonl(tmp_path / "out.jsonl") == records


def test_a_system_column_is_not_read(tmp_path):
    records = [chat("Why?", "Frost.") | {"system": "Be brief."}, chat("Why?", "Frost.") | {"system": ""}]
    with_system, without = loaded(data := write_jsonl(tmp_path / "in.jsonl", records), SMOL, {})
    report = tokstat.analyze(data, model=SMOL, trainer="trl")
    assert with_system == without
    assert {one["code"]: one["count"] for one in report["findings"]}["dropped_content"] == 1


def test_the_columns_of_a_replaced_dataset_are_its_own(tmp_path):
    plain, moody = chat("Why?", "Frost."), chat("How?", "Thaw.") | {"chat_template_kwargs": {"mood": "grim"}}
    files = [write_jsonl(tmp_path / f"{at}.jsonl", rows) for at, rows in enumerate([[plain], [plain, moody]])]
    for listed, read, failed in ((files[0], files[1], 1), (files[1], files[0], 0)):
        datasets = [{"path": "json", "data_files": str(listed)}]
        (config := tmp_path / "sft.yaml").write_text(
            yaml.safe_dump({"model_name_or_path": SMOL, "datasets": datasets})
        )
        report = tokstat.analyze(read, trainer="trl", trainer_config=config, per_dataset=True)
        assert report["records"]["failed"] == failed


def calling(name, **arguments):
    properties = {key: {"type": "string"} for key in arguments}
    function = {
        "name": name,
        "description": "A tool.",
        "parameters": {"type": "object", "properties": properties},
    }
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    reply = {"role": "assistant", "content": "", "tool_calls": [call]}
    tools = [{"type": "function", "function": function}]
    return {"messages": [{"role": "user", "content": "Go"}, reply], "tools": tools}


CALLS = [calling("weather", city="Paris"), calling("add", a="1", b="2"), calling("mail", to="Ana")]


def test_the_nulls_in_a_table_are_counted_and_are_not_written_again(tmp_path, qwen3):
    options = {"model": qwen3, "trainer": "trl", "workers": 1}
    pq.write_table(pa.Table.from_pylist(CALLS), table := tmp_path / "calls.parquet")
    clean = figures(loaded(write_jsonl(tmp_path / "calls.jsonl", CALLS), qwen3, {}))
    real, report = figures(loaded(table, qwen3, {})), tokstat.analyze(table, **options)
    assert report["exact"] and report["trainer"]["kept"] == real[0] > clean[0]
    assert any("as nulls" in notice for notice in report["notices"])
    assert "as nulls" in invoke("expand", f"{table}:1", "-m", qwen3, "--trainer", "trl", "--json").output
    for name in ("fit.parquet", "fit.jsonl"):
        summary = tokstat.fit(table, output=tmp_path / name, **options)
        assert figures(loaded(tmp_path / name, qwen3, {}))[0] == summary["written_tokens"] == clean[0]
    summary = tokstat.mix({table: 1}, budget=3, by="samples", output=tmp_path / "mix.jsonl", **options)
    assert figures(loaded(tmp_path / "mix.jsonl", qwen3, {}))[0] == summary["tokens"] == clean[0]
    for name in ("out.parquet", "out.jsonl"):
        summary = tokstat.convert(table, output=tmp_path / name, **options)
        assert (
            figures(loaded(tmp_path / name, qwen3, {})) == (summary["tokens"], summary["trainable"]) == clean
        )


@pytest.mark.parametrize("trainer", [None, "trl"])
@pytest.mark.parametrize(
    ("command", "more"),
    [
        (tokstat.convert, {}),
        (tokstat.fit, {"max_length": 1024}),
        (tokstat.filter, {"max_length": 1024}),
        (lambda path, **options: tokstat.mix({path: 1}, **options), {"budget": 3, "by": "samples"}),
    ],
)
def test_a_table_that_is_written_gives_no_call_the_arguments_of_others(
    tmp_path, qwen3, trainer, command, more
):
    source, output = write_jsonl(tmp_path / "calls.jsonl", CALLS), tmp_path / "out.parquet"
    command(source, output=output, model=qwen3, trainer=trainer, workers=1, **more)
    assert sorted(loaded(output, qwen3, {})) == sorted(loaded(source, qwen3, {}))


def test_calls_that_the_template_takes_only_as_objects_are_refused_for_a_table(tmp_path, qwen3):
    template = Path(qwen3).parent / "templates" / "qwen3_5_think.jinja"
    with pytest.raises(tokstat.TokstatError, match=r"keys of all the others.*Name a \.jsonl"):
        tokstat.convert(CALLS, output=tmp_path / "out.parquet", model=qwen3, chat_template=template)


def test_decimals_that_the_loader_changes_in_a_converted_file_make_an_estimate(tmp_path, qwen3):
    model = shutil.copytree(qwen3, tmp_path / "model")
    shutil.copy(Path(qwen3).parent / "templates" / "qwen3_5_think.jinja", model / "chat_template.jinja")
    records = [calling("pay", price=2.78), calling("mail", to="Ana")]
    for record in records:
        function = record["messages"][1]["tool_calls"][0]["function"]
        function["arguments"] = json.dumps(function["arguments"])
    summary = tokstat.convert(records, output=(output := tmp_path / "out.jsonl"), model=model, trainer="trl")
    assert figures(loaded(output, str(model), {}))[0] > summary["tokens"]
    assert not summary["exact"] and any("2.7800000000000002" in note for note in summary["notes"])


def test_a_later_table_gets_the_nulls_of_the_first(tmp_path, qwen3):
    from tests.trainers.test_real_trl import both, our_rows, real_rows

    for name, records in (("a", CALLS), ("b", CALLS[:1])):
        pq.write_table(pa.Table.from_pylist(records), tmp_path / f"{name}.parquet")
    datasets = [{"path": "parquet", "data_files": [str(tmp_path / f"{name}.parquet") for name in "ab"]}]
    real, ours = both("sft", qwen3, datasets, {}, tmp_path)
    assert our_rows(ours) == [*real_rows("sft", real)]


def test_the_sides_of_a_pair_in_a_table_still_share_their_prompt(tmp_path, qwen3):
    from tests.trainers.test_real_trl import both, our_rows, real_rows

    pair = {"chosen": CALLS[0]["messages"], "rejected": chat("Go", "No")["messages"]}
    source, table = write_jsonl(tmp_path / "pairs.jsonl", [pair]), tmp_path / "pairs.parquet"
    tokstat.filter(source, output=table, model=qwen3, max_length=1024)
    real, ours = both("dpo", qwen3, [{"path": "parquet", "data_files": str(table)}], {}, tmp_path)
    assert our_rows(ours) == [*real_rows("dpo", real)] != []


def test_template_arguments_that_would_get_nulls_are_refused_for_a_table(tmp_path, qwen3):
    given = [{"reasoning_effort": "low"}, {"model_identity": "A clerk"}]
    records = [chat("Hi", "Ho", chat_template_kwargs=one) for one in given]
    template = Path(qwen3).parent / "templates" / "gptoss.jinja"
    with pytest.raises(tokstat.TokstatError, match=r"nulls such as .*chat_template_kwargs"):
        tokstat.convert(
            records, output=tmp_path / "out.parquet", model=qwen3, chat_template=template, trainer="trl"
        )


@pytest.mark.parametrize("command", [tokstat.fit, tokstat.filter])
def test_columns_that_no_template_reads_keep_their_objects(tmp_path, qwen3, command):
    given = [{"temperature": 0.5, "top_p": 0.9}, {"temperature": 0.7}]
    records = [chat("Hi", "Ho", parameters=one, reward={"arguments": one}) for one in given]
    command(records, output=(output := tmp_path / "out.parquet"), model=qwen3, max_length=1024)
    last, wanted = pq.read_table(output).to_pylist()[-1], {"temperature": 0.7, "top_p": None}
    assert (last["parameters"], last["reward"]) == (wanted, {"arguments": wanted})
