"""The readers in whole runs."""

import datetime
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tokstat
from tests.sources.containers import jsonl, parquet, tar, workbook
from tests.sources.reading import CHATS
from tests.support import read_jsonl, reference_length
from tokstat.run.runner import Run
from tokstat.settings import Settings


def test_a_notice_names_only_the_first_few_files(tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.xlsx").write_bytes(workbook(data=[["text"], ["a"]], notes=[["b"]]))
    notices = [text for text in tokstat.analyze(tmp_path)["notices"] if "'notes'" in text]
    assert [os.path.basename(text.split(":")[0]) for text in notices] == [
        *("0.xlsx", "1.xlsx", "2.xlsx", "Further files")
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_template_as_windows_saves_it(tmp_path, qwen3, encoding):
    template = "{% for m in messages %}\nRéponse à «{{ m.content }}»\n{% endfor %}"
    (tmp_path / "chat.jinja").write_text(template, encoding, newline="\r\n")
    report = tokstat.analyze(CHATS[:1], model=qwen3, chat_template=tmp_path / "chat.jinja")
    assert report["total_tokens"]["sum"] == reference_length(qwen3, CHATS[0], chat_template=template)
    (tmp_path / "plain.jinja").write_text(template, "utf-8")
    plain = tokstat.analyze(CHATS[:1], model=qwen3, chat_template=tmp_path / "plain.jinja")
    assert report["exact"] and report["notices"] == plain["notices"]


def test_a_template_in_a_code_page_is_refused(tmp_path, qwen3):
    (tmp_path / "chat.jinja").write_text("{{ messages }}\nRéponse", "cp1252")
    with pytest.raises(tokstat.TokstatError, match=r"chat\.jinja: line 2 is not UTF-8"):
        tokstat.analyze(CHATS[:1], model=qwen3, chat_template=tmp_path / "chat.jinja")


def test_group_by_a_hive_partition(tmp_path):
    table = pa.table({"text": ["a", "b", "c"], "lang": ["en", "de", "en"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["lang"])
    groups = tokstat.analyze(tmp_path, group_by="lang")["groups"]
    assert {group["name"]: group["records"]["counted"] for group in groups} == {"en": 2, "de": 1}


@pytest.fixture
def repetitive(tmp_path, small_shards):
    """A file whose second row group decodes to far more than it stores."""
    texts = [f"text {number}" for number in range(300)] + ["word " * 100] * 300 + ["end"]
    (tmp_path / "data").write_bytes(parquet(pa.table({"text": texts}), row_group_size=300))
    return tmp_path / "data", texts


@pytest.mark.parametrize("options", [{"workers": 1}, {"executor": True}, {"max_samples": 400}])
def test_a_shard_that_is_split_keeps_every_record_in_its_place(repetitive, tmp_path, options):
    path, texts = repetitive
    texts = texts[: options.get("max_samples")]
    with ThreadPoolExecutor(2) as pool:
        options = {"executor": pool} if "executor" in options else options
        tokstat.filter(path, output=tmp_path / "out.jsonl", per_sample=tmp_path / "rows.jsonl", **options)
    assert read_jsonl(tmp_path / "out.jsonl") == [{"text": text} for text in texts]
    assert [row["line"] for row in read_jsonl(tmp_path / "rows.jsonl")] == list(range(1, len(texts) + 1))


def test_a_shard_that_grows_too_large_is_split(repetitive):
    with Run(repetitive[0], Settings(workers=1)) as run:
        sizes = [reply.span for _, _, reply in run.map(lambda counter, batch, task: None)]
    assert sum(sizes) == len(repetitive[1]) and max(sizes[1:]) < 10


def test_a_remote_file_that_is_replaced_ends_the_run(small_shards):
    import fsspec

    store = fsspec.filesystem("memory")
    store.pipe("/replaced.jsonl", jsonl(CHATS * 100))
    with Run("memory://replaced.jsonl", Settings(workers=1)) as run:
        results = run.map(lambda counter, batch, task: None)
        next(results)
        store.pipe("/replaced.jsonl", jsonl(CHATS[::-1] * 101))
        with pytest.raises(tokstat.TokstatError, match="changed while it was read"):
            list(results)


def test_filter_converts_records_in_memory_and_says_what_it_changed(tmp_path):
    records = [{"text": "a", "extra": 1}, {"text": "b", "extra": "one"}]
    done = tokstat.filter(records, output=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["text"].to_pylist() == ["a", "b"]
    assert any("'extra'" in note for note in done["notes"])


def test_a_workbook_counts_as_its_conversations(tmp_path, qwen3, rows):
    turns = [[turn["content"] for turn in record["messages"]] for record in CHATS]
    (tmp_path / "book.xlsx").write_bytes(workbook(Data=[["Our chats"], ["Prompt", "Completion"], *turns]))
    found = [(row["line"], row["total"]) for row in rows(tmp_path / "book.xlsx", model=qwen3)]
    assert found == [(line, reference_length(qwen3, record)) for line, record in enumerate(CHATS, 3)]


def test_an_image_in_a_shard_is_counted_without_unpacking(tmp_path, encodings):
    image = io.BytesIO()
    Image.new("RGB", (1024, 1024)).save(image, "png")
    record = {"messages": [{"role": "user", "content": "<image>What is this?"}]}
    (tmp_path / "0.tar").write_bytes(tar({"0.json": jsonl([record]), "0.png": image.getvalue()}))
    report = tokstat.analyze(tmp_path, model="gpt-4o")
    assert report["media"] == {"image": {"items": 1, "tokens": 765}}  # OpenAI's own example.
    assert os.listdir(tmp_path) == ["0.tar"]


def test_a_table_in_memory_is_no_file_that_a_trainer_could_refuse(encodings):
    report = tokstat.analyze(pa.Table.from_pylist(CHATS), model="gpt-4o-mini", trainer="openai")
    assert "trainer_stops" not in [one["code"] for one in report["findings"]]


@pytest.mark.parametrize("command", [tokstat.filter, tokstat.fit])
def test_keys_that_json_lacks_are_written_as_text(tmp_path, command):
    records = [{"text": "a", "visits": [{datetime.date(2024, 2, 1): 2, 7: 3}]}]
    command(records, tokenizer="simple", max_length=9, output=tmp_path / "out.jsonl")
    assert read_jsonl(tmp_path / "out.jsonl") == [{"text": "a", "visits": [{"2024-02-01": 2, "7": 3}]}]
