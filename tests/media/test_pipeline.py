"""Planning from a model's files, finding media, and matching it to placeholders."""

import base64
import json
import os

import pytest

from tests.media.files import expand_one, expander, plan, spliced, write_image, write_video
from tokstat.conversation import MediaRef
from tokstat.errors import RecordError, TokstatError
from tokstat.media import resolve
from tokstat.media.expander import Slot
from tokstat.media.hf import align

MARK = "<|media_placeholder|>"
VGA = MediaRef("image", width=640, height=480)
CLIP = MediaRef("video", width=320, height=240, frames=300, fps=30)
QWEN25 = {"processor_class": "Qwen2_5_VLProcessor", "min_pixels": 3136, "max_pixels": 12_845_056}


def model(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def tokens(expanded):
    return [splice.info["media_tokens"] for splice in expanded.splices]


def test_a_text_model_has_no_processor_and_refuses_media(qwen3):
    planned = plan(folder=qwen3)
    assert (planned.name, planned.tokens, planned.chat_template, planned.notices) == (None, (), None, ())
    opened = planned.open()
    assert opened.pattern is None
    for call in (lambda: opened.placeholder("image"), lambda: opened.expand("<image>", [VGA], None)):
        with pytest.raises(RecordError, match="--processor") as caught:
            call()
        assert caught.value.code == "media_error"


def test_a_family_refuses_a_modality_that_it_lacks():
    with pytest.raises(RecordError, match=r"takes no video.*--processor"):
        expander("llava").expand("<image>", [CLIP], None)


def test_the_model_gives_family_settings_and_template(tmp_path):
    config = QWEN25 | {"max_pixels": 50_176}
    model(tmp_path, preprocessor_config=config, chat_template={"chat_template": "json"})
    (tmp_path / "chat_template.jinja").write_text("jinja")
    planned = plan(folder=tmp_path)
    assert (planned.name, planned.chat_template, planned.notices) == ("qwen2_5_vl", "json", ())
    assert json.loads(json.dumps(planned.describe()))["settings"]["video"]["do_sample_frames"] is False

    def count(*args):
        return tokens(expand_one(expander(*args, folder=tmp_path), "image", width=640, height=480))

    assert count() == count("opencua") == [54]
    assert count(None, {"size": {"longest_edge": 10**7}}) == [391]
    assert count("llava") == [576]


def test_without_a_config_video_is_sampled_at_two_fps_and_the_report_says_so():
    for name in ("opencua", "qwen2_vl", "qwen3_vl", "llava_onevision", "internvl", "smolvlm"):
        opened = expander(name)
        assert opened.expand(opened.placeholder("video"), [CLIP], None).splices[0].info["frames"] == 20
        assert "2 fps" in plan(name).notices[-1]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"config": {"model_type": "qwen3_vl_moe"}}, "qwen3_vl"),
        ({"config": {"model_type": "qwen3_5"}, "preprocessor_config": {"patch_size": 16}}, "qwen3_vl"),
        ({"config": {"model_type": "glm4v"}}, None),
        (
            {
                "preprocessor_config": {"patch_size": 14},
                "tokenizer_config": {"processor_class": "Glm46VProcessor"},
            },
            "glm46v",
        ),
        ({"config": {"model_type": "gemma3_text"}}, None),
        ({"config": {"model_type": "opencua"}, "preprocessor_config": QWEN25}, "opencua"),
        (
            {"config": {"model_type": "llava"}, "processor_config": {"processor_class": "PixtralProcessor"}},
            "pixtral",
        ),
        (
            {"config": {"model_type": "llava"}, "processor_config": {"processor_class": "OtherProcessor"}},
            None,
        ),
    ],
)
def test_family_detection(tmp_path, files, name):
    assert plan(folder=model(tmp_path, **files)).name == name


def test_a_damaged_config_is_named(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text("{")
    with pytest.raises(TokstatError, match=r"preprocessor_config\.json is not JSON"):
        plan(folder=tmp_path)


@pytest.mark.parametrize("name", ["sampling_rate", "frame_length_ms", "hop_length_ms"])
def test_a_saved_setting_that_is_no_number_is_named(tmp_path, name):
    (tmp_path / "preprocessor_config.json").write_text(
        f'{{"processor_class": "Gemma4Processor", "{name}": "x"}}'
    )
    with pytest.raises(TokstatError, match=f"{name.removesuffix('_ms')} must be"):
        plan(folder=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": {"fps": 1}}, "needs a processor"),
        ({"processor": "qwen"}, "--processor hf"),
        ({"processor": "hf"}, "--model"),
        ({"media_preset": "llamafactory"}, "Did you mean 'llama-factory'"),
        ({"processor": "llava", "media_preset": "qwen-vl-utils"}, "is for Qwen"),
        ({"processor": "openai_tiles", "media_preset": "llama-factory"}, "does not apply"),
        ({"processor": "opencua", "media_preset": "llama-factory", "args": {"fps": 1}}, "Set video_fps"),
        (
            {"processor": "opencua", "media_preset": "llama-factory", "args": {"video_maxlen": 0}},
            "video_maxlen must",
        ),
        ({"media_root": "no/such/folder"}, "--media-root"),
        ({"assume_image_size": "640"}, "--assume-image-size takes"),
        ({"assume_image_size": "0x480"}, "--assume-image-size takes"),
        ({"assume_video_size": "640x480"}, "--assume-video-size takes"),
        ({"assume_audio_seconds": float("nan")}, "--assume-audio-seconds takes"),
    ],
)
def test_bad_options_end_the_run(options, message):
    with pytest.raises(TokstatError, match=message) as caught:
        plan(**options)
    assert not isinstance(caught.value, RecordError)


def test_images_and_video_share_opencuas_placeholder():
    expanded = expander("opencua").expand(f"a{MARK}b{MARK}{MARK}", [CLIP, VGA, CLIP], None)
    assert [splice.kind for splice in expanded.splices] == ["video", "image", "video"]
    assert tokens(expanded) == [990, 391, 990]
    assert expanded.outputs == {
        "image_grid_thw": [[1, 34, 46]],
        "video_grid_thw": [[10, 18, 22]] * 2,
        "second_per_grid_ts": [1.0, 1.0],
    }


def test_the_tokenizers_own_placeholders_are_matched_by_modality():
    own = {"image_token": "<i>", "video_token": "<v>"}
    assert plan("opencua", tokens=own).tokens == ("<i>", "<v>")
    text = "<v>,<i>"
    assert spliced(text, expander("opencua", tokens=own).expand(text, [VGA, CLIP], None)) == (
        "<v>" * 990 + "," + "<i>" * 391
    )


def test_each_audio_clip_expands_in_its_own_place():
    text, clips = "<|AUDIO|> or <|AUDIO|>", [MediaRef("audio", duration=seconds) for seconds in (2, 4)]
    first, second = (f"<|start_of_audio|>{'<|AUDIO|>' * n}<|start_of_audio|>" for n in (25, 50))
    assert spliced(text, expander("borealis").expand(text, clips, None)) == f"{first} or {second}"


@pytest.mark.parametrize(("marks", "refs"), [(2, [VGA]), (1, [VGA, VGA]), (1, []), (0, [CLIP])])
def test_a_mismatch_fails_the_record(marks, refs):
    with pytest.raises(RecordError, match=f"the prompt has {marks} .* placeholders? for"):
        expander("opencua").expand(MARK * marks, refs, None)


def test_every_kind_of_source_is_found(tmp_path):
    path = write_image(tmp_path / "a b.png", 640, 480)
    data = path.read_bytes()
    encoded = base64.b64encode(data).decode()
    sources = ["a b.png", str(path), path.as_uri(), data, encoded, base64.encodebytes(data).decode()]
    sources += [f"data:image/png;base64,{encoded}", base64.urlsafe_b64encode(data).decode().rstrip("=")]
    for source in sources:
        expanded = expand_one(expander("opencua"), "image", source, tmp_path)
        assert (tokens(expanded), expanded.estimate) == ([391], False)
        assert encoded[:30] not in json.dumps(expanded.splices[0].info)
    assert tokens(
        expand_one(expander("opencua", media_root=str(tmp_path)), "image", "a b.png", "s3://data")
    ) == [391]


def test_the_file_wins_over_the_records_word(tmp_path):
    write_image(tmp_path / "a.png", 640, 480)
    for name, count in (("a.png", 391), ("absent.png", 4)):
        assert tokens(expand_one(expander("opencua"), "image", name, tmp_path, width=56, height=56)) == [
            count
        ]


def test_listed_frames_are_all_kept(tmp_path):
    small, large = (str(write_image(tmp_path / f"{side}.png", side, side)) for side in (56, 84))
    assert tokens(expand_one(expander("opencua"), "video", (small,) * 9, fps=30)) == [5 * 4]
    with pytest.raises(RecordError, match="differ in size"):
        expand_one(expander("opencua"), "video", (small, large))


def test_a_repeated_file_is_probed_once(tmp_path, monkeypatch):
    calls, probe = [], resolve.probe_video
    monkeypatch.setattr(resolve, "probe_video", lambda *args: calls.append(args[0]) or probe(*args))
    opened, path = expander("opencua"), write_video(tmp_path / "a.mp4")
    assert expand_one(opened, "video", path) == expand_one(opened, "video", path)
    assert calls == [str(path)]


@pytest.mark.parametrize("source", ["absent.bin", "https://example.invalid/a", "nul\0.png"])
@pytest.mark.parametrize(
    ("name", "kind", "option", "count"),
    [
        ("opencua", "image", {"assume_image_size": "640x480"}, 391),
        ("opencua", "video", {"assume_video_size": "320x240x300@30"}, 990),
        ("borealis", "audio", {"assume_audio_seconds": 30}, 375),
    ],
)
def test_absent_media_fails_or_is_a_marked_estimate(tmp_path, source, name, kind, option, count):
    with pytest.raises(RecordError, match=f"--assume-{kind}"):
        expand_one(expander(name), kind, source, tmp_path)
    expanded = expand_one(expander(name, **option), kind, source, tmp_path)
    assert (tokens(expanded), expanded.estimate) == ([count], True)
    assert [code for code, _ in expanded.notes] == ["assumed_media"]


def test_bad_media_is_never_assumed(tmp_path):
    (tmp_path / "bad.jpg").write_text("not a picture")
    os.mkfifo(tmp_path / "pipe.jpg")
    causes = {
        "bad.jpg": "unknown format",
        "pipe.jpg": "not a regular file",
        "data:image/png;base64,A": "damaged",
    }
    for source, cause in causes.items():
        with pytest.raises(RecordError, match=f"image .*{cause}"):
            expand_one(expander("opencua", assume_image_size="64x64"), "image", source, tmp_path)


def test_an_openai_model_is_priced_as_an_estimate():
    planned = plan(openai_model="gpt-4o")
    assert (planned.name, planned.tokens) == ("openai_tiles", ())
    assert "2026" in planned.notices[0]
    sized = expand_one(planned.open(), "image", width=1024, height=1024)
    low = expand_one(planned.open(), "image", "https://example.invalid/a.png", detail="low")
    assert [(e.splices[0].text, e.splices[0].fixed_tokens, e.estimate) for e in (sized, low)] == [
        ("", 765, True),
        ("", 85, True),
    ]


@pytest.mark.parametrize(
    ("preset", "image", "video"),
    [("hf", 2691, 13_365), ("llama-factory", 777, 792), ("qwen-vl-utils", 2691, 1260)],
)
def test_presets_under_qwen2_5_vl(shared, tmp_path, preset, image, video):
    opened = expander(folder=model(tmp_path, preprocessor_config=QWEN25), media_preset=preset)
    assert tokens(expand_one(opened, "image", width=1920, height=1080)) == [image]
    assert tokens(expand_one(opened, "video", shared / "corpus/llama-factory/mllm_demo_data/2.avi")) == [
        video
    ]


@pytest.mark.parametrize(
    ("expanded", "texts"),
    [("^a[11]b[2][333]c$", ["[11]", "[2][333]", ""]), ("A[11]B[2][333]C", ["?", "?", "?"])],
)
def test_expansions_are_recovered_from_a_processor_that_does_not_list_them(expanded, texts):
    slots = [Slot(at, at + 1, VGA) for at in (1, 3, 4)]
    assert [text for _, _, text in align("a?b??c", slots, expanded)] == texts
