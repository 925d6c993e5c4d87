"""One use of each dependency, with nothing else installed. `.ci/quick` runs these on the lowest bounds."""

import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiktoken
import zstandard
from PIL import Image

import tokstat
from comparisons.odd_text import differences, odd_texts
from tests.gates.data import SIMPLE
from tests.support import SAMPLES, SMOL, chat, cli, read_jsonl, reference_length, write_jsonl
from tokstat.backends import resolve
from tokstat.media import MediaError
from tokstat.media.probe import probe_image

pytestmark = pytest.mark.base


@pytest.mark.parametrize("name", ["chat.jsonl", "agent.jsonl"])
def test_the_samples_count_as_transformers_counts_them(name, assets, rows):
    template = assets / "templates" / "qwen3.jinja"
    expected = [
        reference_length(SMOL, record, chat_template=template.read_text("utf-8"))
        for record in read_jsonl(SAMPLES / name)
    ]
    assert [row["total"] for row in rows(SAMPLES / name, model=SMOL, chat_template=template)] == expected


@pytest.mark.parametrize(
    ("model", "engine"),
    [("openai-community/gpt2", "gigatoken"), ("google-bert/bert-base-uncased", "splintr")],
)
def test_the_engines(model, engine):
    resolved, rng = resolve(None, model), random.Random(1)
    reference = resolve(None, model, engine="reference").open()
    assert resolved.engine == engine
    assert differences(rng, resolved.open(), reference, odd_texts(rng, 200))[0] == []


@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-5", "o3"])
def test_the_documented_openai_models(model, encodings):
    expected = len(tiktoken.get_encoding("o200k_base").encode("Hello world"))
    assert tokstat.TokenCounter(model).count({"text": "Hello world"}) == expected


def test_every_container(tmp_path):
    texts = ["four", "twelve chars"]
    lines = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts]).read_bytes()
    (tmp_path / "b.jsonl.zst").write_bytes(zstandard.compress(lines))
    (tmp_path / "c.csv").write_text("\n".join(["text", *texts]))
    pq.write_table(pa.table({"text": texts}), tmp_path / "d.parquet")
    workbook = openpyxl.Workbook()
    for text in ("text", *texts):
        workbook.active.append([text])
    workbook.save(tmp_path / "e.xlsx")
    report = tokstat.analyze(sorted(tmp_path.iterdir()))
    assert (report["total_samples"], report["total_tokens"]["sum"]) == (10, 20)


def test_media(tmp_path):
    Image.new("RGB", (56, 84)).save(tmp_path / "a.webp")
    parts = [
        {"type": "image", "image": str(tmp_path / "a.webp")},
        {"type": "video", "video": str(SAMPLES / "media/ball.mp4")},
    ]
    report = tokstat.analyze([chat(parts, "A ball.")], model=SMOL, method="flat", processor="qwen2_vl")
    assert (report["breakdown"]["image"], report["breakdown"]["video"] > 0) == (2 * 3, True)


def test_a_rotated_tiff_has_its_upright_size(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (56, 84)).save(path := tmp_path / "a.tiff", exif=exif)
    ours = probe_image(str(path))
    assert (ours.width, ours.height) == (84, 56)


def test_avif_is_read_or_needs_a_newer_pillow(tmp_path):
    if ".avif" in Image.registered_extensions():
        Image.new("RGB", (56, 84)).save(path := tmp_path / "a.avif")
        assert probe_image(str(path)).height == 84
    else:
        with pytest.raises(MediaError, match=r"Install Pillow 11\.3"):
            probe_image(b"\0\0\0\x20ftypavif" + bytes(20))


def test_a_pool_of_workers(small_shards, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [chat(f"Question {at}", "Yes") for at in range(300)])
    one, two = (tokstat.analyze(path, model=SMOL, workers=workers)["total_tokens"] for workers in (1, 2))
    assert one == two


def test_the_commands(tmp_path):
    data, report, page = SAMPLES / "chat.jsonl", tmp_path / "report.json", tmp_path / "report.html"
    for arguments, status in (
        (["analyze", "--help"], 0),
        (["analyze", data, "-o", report, "-o", page], 0),
        (["compare", report, report], 0),
        (["check", data, *SIMPLE, "--max-length", "8"], 1),
        (["analyze", data, "--no-such-flag"], 2),
    ):
        result = cli(*arguments, cwd=tmp_path)
        assert (result.returncode, "Traceback" in result.stderr) == (status, False), result.stderr
    assert json.loads(report.read_bytes())["total_samples"] == len(read_jsonl(data))
    assert "<html" in page.read_text("utf-8")
