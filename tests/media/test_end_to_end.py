"""Media through `tokstat.analyze` and `tokstat expand`."""

import json
import math
import re
import subprocess
import sys

import pytest
import soundfile

import tokstat
from tests.media.demos import CASES, model_folder, real_ids
from tests.media.files import write_image
from tests.support import ROOT, SAMPLES

pytestmark = pytest.mark.slow


def rows_of(data, tmp_path, **options):
    tokstat.analyze(data, per_sample=tmp_path / "rows.jsonl", workers=1, **options)
    return [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("processor", [None, "hf"])
@pytest.mark.parametrize(("model", "file"), CASES)
def test_demo_records_have_the_real_processors_length(shared, tmp_path, model, file, processor):
    pytest.importorskip("torch")
    path = shared / "corpus" / "llama-factory" / file
    rows = rows_of(path, tmp_path, model=model_folder(model), processor=processor)
    assert [row["total"] for row in rows] == [len(ids) for ids in real_ids(model, path)]
    assert all(row["image"] + row["video"] > row["total"] / 2 and not row["unattributed"] for row in rows)


def test_the_audio_demo_runs_under_borealis(shared, tmp_path, qwen3):
    path = shared / "corpus" / "llama-factory" / "mllm_audio_demo.json"
    expected = []
    for record in json.loads(path.read_text(encoding="utf-8")):
        samples, rate = soundfile.read(path.parent / record["audios"][0])
        frames = math.ceil(math.ceil(len(samples) * 16_000 / rate) / 160)
        expected.append(math.ceil(frames / 2) // 4 + 2)
    assert [row["audio"] for row in rows_of(path, tmp_path, model=qwen3, processor="borealis")] == expected


@pytest.mark.parametrize("tokenizer", ["simple", "tiktoken", "transformers"])
def test_the_sample_set_counts_with_any_backend(tmp_path, qwen3, encodings, tokenizer):
    model = qwen3 if tokenizer == "transformers" else None
    rows = rows_of(
        SAMPLES / "multimodal.jsonl", tmp_path, tokenizer=tokenizer, model=model, processor="opencua"
    )
    # Four seconds of 320x240 are four pairs of frames, of 9 by 11 squares.
    assert [(row["image"], row["video"]) for row in rows] == [(391, 0), (2691, 0), (0, 396), (391, 396)]


def test_an_openai_model_prices_images(tmp_path, encodings):
    url = write_image(tmp_path / "a.png", 1024, 1024).as_uri()
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": detail}} for detail in ("high", "low")]
    report = tokstat.analyze([[{"role": "user", "content": parts}]], model="gpt-4o").to_dict()
    assert (report["breakdown"]["image"], report["exact"]) == (765 + 85, False)


def test_media_that_cannot_be_counted_fails_its_record_alone(tmp_path, qwen3):
    def record(text, **columns):
        return {"messages": [{"role": "user", "content": text}], **columns}

    data = [record("Hi"), record("<image>", images=["absent.png"]), record("<image>", images=["a.png"])]
    write_image(tmp_path / "a.png", 640, 480)
    rows = rows_of(data, tmp_path, model=qwen3, processor="opencua", media_root=str(tmp_path))
    assert [row["total"] is None for row in rows] == [False, True, False]
    assert "absent.png" in rows[1]["error"]
    rows = rows_of(data, tmp_path, model=qwen3, media_root=str(tmp_path))
    assert rows[2]["total"] is None and "--processor" in rows[2]["error"]


def test_the_manuals_python_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "multimodal.md").read_text("utf-8"), re.S)
    assert len(blocks) == 2
    for block in blocks:
        exec(block, {})


def test_expand_prints_the_exact_text_and_the_grids(qwen3):
    def expand(*args):
        command = [sys.executable, "-c", "from tokstat.cli import main; main()", "expand", *map(str, args)]
        return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout

    tone = SAMPLES / "media" / "tone.ogg"  # Two seconds.
    text = expand("--text", "<|AUDIO|>?", "--audio", tone, "--processor", "borealis")
    assert text.rstrip("\n") == "<|start_of_audio|>" + "<|AUDIO|>" * 25 + "<|start_of_audio|>?"
    shown = json.loads(
        expand(f"{SAMPLES}/multimodal.jsonl:4", "-m", qwen3, "--processor", "opencua", "--json")
    )
    assert (shown["image_grid_thw"], shown["video_grid_thw"]) == ([[1, 34, 46]], [[4, 18, 22]])
    assert [shown["mm_token_type_ids"].count(kind) for kind in (1, 2)] == [391, 396]
