"""`convert` writes media in the form that each trainer opens."""

import base64
import io
from pathlib import Path

import pytest

import tokstat
from tests.support import chat, read_jsonl, write_jsonl

datasets = pytest.importorskip("datasets")
Image = pytest.importorskip("PIL.Image")

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ p.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA_FACTORY = {"trainer": "llama-factory", "trainer_args": {"template": "qwen2_vl", "media_dir": "."}}
TRAINERS = [
    LLAMA_FACTORY,
    {"trainer": "trl"},
    {"trainer": "ms-swift", "trainer_args": {"template": "qwen2_5_vl"}},
]


@pytest.fixture
def png(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 48)).save(file := io.BytesIO(), "PNG")
    (tmp_path / "a.png").write_bytes(file.getvalue())
    return file.getvalue()


@pytest.fixture
def convert(qwen3, png):
    Path("vision.jinja").write_text(TEMPLATE)

    def run(data, output, options):
        if "trainer_args" not in options:
            options = options | {"chat_template": "vision.jinja"}
        elif output.endswith(".jsonl") and options["trainer"] == "ms-swift":  # It counts its records first.
            data = write_jsonl(Path("in.jsonl"), data)
        return tokstat.convert(data, output=output, model=qwen3, processor="qwen2_5_vl", workers=1, **options)

    return run


def refusal(done):
    assert (done["written"], done["rejected"]) == (0, 1)
    return str(done["rejections"])


def files(path):
    table = datasets.Dataset.from_parquet(path, cache_dir="cache")
    assert table.features["images"] == datasets.List(datasets.Image())
    return table.data["images"].to_pylist()


@pytest.mark.parametrize("options", [*TRAINERS, {}, {"to": "sharegpt"}])
@pytest.mark.parametrize("column", ["images", "image"])
def test_embedded_images_keep_their_bytes_and_feature(convert, png, options, column):
    item, feature = {"bytes": png, "path": None}, datasets.Image()
    item, feature = ([item], datasets.List(feature)) if column == "images" else (item, feature)
    table = datasets.Dataset.from_list(
        [chat("<image>Hi", "Hello") | {column: item, "width": 64, "height": 48}]
    )
    table.cast_column(column, feature).to_parquet("in.parquet")
    assert convert("in.parquet", "out.parquet", options)["rejections"] == []
    assert files("out.parquet") == [[{"bytes": png, "path": None}]]


@pytest.mark.parametrize("options", [LLAMA_FACTORY, {}])
def test_bytes_data_uris_and_paths_share_a_column(convert, png, options):
    items = [png, f"data:image/png;base64,{base64.b64encode(png).decode()}", "a.png"]
    convert([chat("<image>Hi", "Hello") | {"images": [item]} for item in items], "out.parquet", options)
    assert files("out.parquet") == [[{"bytes": png, "path": None}]] * 2 + [[{"bytes": None, "path": "a.png"}]]


@pytest.mark.parametrize("to", [None, "sharegpt"])
def test_llama_factory_gets_no_data_uri(convert, png, to):
    record = chat("<image>Hi", "Hello") | {"images": [png]}
    assert "Name a .parquet file" in refusal(convert([record], "out.jsonl", LLAMA_FACTORY | {"to": to}))


@pytest.mark.parametrize("options", [*TRAINERS, {"to": "sharegpt"}])
def test_a_trainer_gets_plain_paths_and_sizes_in_columns(convert, options):
    sized = {"type": "image", "image": "a.png", "width": 64, "height": 48}
    detailed = {"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}}
    convert([chat(parts, "Hello") for parts in ([sized], [detailed], [sized, sized])], "out.jsonl", options)
    assert [
        {key: value for key, value in one.items() if key not in ("messages", "conversations")}
        for one in read_jsonl("out.jsonl")
    ] == [
        {"images": ["a.png"], "width": 64, "height": 48},
        {"images": ["a.png"], "detail": "low"},
        {"images": ["a.png"] * 2, "width_list": [64, 64], "height_list": [48, 48]},
    ]


@pytest.mark.parametrize("options", TRAINERS)
def test_an_option_that_a_trainer_cannot_take_is_refused(convert, options):
    part = {"type": "image", "image": "a.png", "max_pixels": 999}
    assert "its own 'max_pixels'" in refusal(convert([chat([part], "Hello")], "out.jsonl", options))


def test_the_models_own_placeholder_is_not_doubled(convert):
    asked = "<|vision_start|><|image_pad|><|vision_end|>What?"
    convert([chat(asked, "Black.") | {"images": ["a.png"]}], "out.jsonl", {"to": "sharegpt"})
    assert read_jsonl("out.jsonl")[0]["conversations"][0]["value"] == asked


def test_fit_does_not_make_text_of_a_trainers_images(png, qwen3):
    record = chat("<image>Hi", "Hello") | {"images": [{"bytes": png, "path": None}]}
    options = LLAMA_FACTORY | {"model": qwen3, "processor": "qwen2_5_vl", "workers": 1}
    with pytest.raises(tokstat.TokstatError, match=r"would become text.*Name a \.parquet file"):
        tokstat.fit([record], output="out.jsonl", **options)


def test_a_record_whose_reply_the_template_would_lose_is_refused(qwen3, png):
    """With a processor TRL passes contents as parts, of which this template renders none in a reply."""
    record = chat("<image>What is it?", "A square.") | {"images": ["a.png"]}
    Path("text.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
        "{% elif m.role == 'user' %}<|vision_start|><|image_pad|><|vision_end|>{{ m.content[-1].text }}"
        "{% endif %}<|im_end|>\n{% endfor %}"
    )
    options = {"model": qwen3, "processor": "qwen2_5_vl", "trainer": "trl", "chat_template": "text.jinja"}
    done = tokstat.convert([record], output="out.jsonl", rejected="rejected.jsonl", workers=1, **options)
    assert done["written"] == 0 and "a turn would be lost" in Path("rejected.jsonl").read_text()
