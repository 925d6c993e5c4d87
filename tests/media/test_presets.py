"""The presets against the trainers themselves."""

import random
import sys
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

import transformers as hf

from tests.media import real, trainers
from tests.media.files import expand_one, expander, plan, spliced, write_image, write_video
from tokstat.conversation import MODALITIES
from tokstat.formats.refs import read_ref
from tokstat.media import MediaError

QWEN25 = {"size": {"shortest_edge": 3136, "longest_edge": 12_845_056}}


@pytest.fixture(scope="module")
def libraries(assets):
    return trainers.load(assets)


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("media"), random.Random(4)
    sizes = [(1920, 1080), (20, 9), (3000, 14), (13, 900), (768, 769)]
    sizes += [(rng.randint(10, 1400), rng.randint(10, 900)) for _ in range(8)]
    images = [write_image(folder / f"{w}x{h}.jpg", w, h, rng.choice([1, 6])) for w, h in sizes]
    videos = [
        write_video(folder / "large.mp4", 1280, 720, 9, 5),
        write_video(folder / "ntsc.mp4", 90, 50, 345, Fraction(30000, 1001)),
        write_video(folder / "slow.avi", 400, 300, 5, 1),
        write_video(folder / "short.mp4", 24, 18, 3, 30),
        write_video(folder / "undeclared.mkv", 64, 48, 21, 10),
        write_video(folder / "trimmed.mp4", 64, 48, 60, 10, "libx264", hidden=25),
    ]
    frames = tuple(str(write_image(folder / f"frame{n}.png", 333, 250)) for n in range(3))
    return [("image", str(p)) for p in images] + [("video", str(p)) for p in videos] + [("video", frames)]


def build(family):
    tokenizer = real.tokenizer_for(family)
    if family == "qwen2_5_vl":
        images, videos = hf.Qwen2VLImageProcessor(**QWEN25), hf.Qwen2VLVideoProcessor(**QWEN25)
        return hf.Qwen2_5_VLProcessor(images, tokenizer, videos)
    if family == "qwen3_vl":
        videos = hf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25_165_824})
        return hf.Qwen3VLProcessor(hf.Qwen2VLImageProcessor(**QWEN25, patch_size=16), tokenizer, videos)
    if family == "pixtral":
        images = hf.PixtralImageProcessor(size={"longest_edge": 1540}, patch_size=14)
        return hf.PixtralProcessor(images, tokenizer, patch_size=14, spatial_merge_size=2)
    return real.build(family, lambda choices: choices[0])


def our_text(ours, kind, source):
    return spliced(ours.placeholder(kind), expand_one(ours, kind, source))


@pytest.mark.parametrize(
    ("family", "plugin_name", "settings"),
    [
        ("qwen2_5_vl", "qwen2_vl", {}),
        ("qwen2_5_vl", "qwen2_vl", {"image_max_pixels": 262_144, "video_max_pixels": 16_384, "video_fps": 3}),
        ("qwen3_vl", "qwen3_vl", {"video_maxlen": 15}),
        ("llava_next", "llava_next", {}),
        ("pixtral", "pixtral", {}),
        ("internvl", "intern_vl", {"image_max_pixels": 589_824}),
    ],
)
def test_llama_factory(libraries, media, tmp_path, family, plugin_name, settings):
    processor = build(family)
    processor.save_pretrained(tmp_path)
    vars(processor).update(settings)  # As its loader does with the training arguments.
    ours = expander(None, settings, folder=tmp_path, media_preset="llama-factory")
    video_token = getattr(processor, "video_token", None)
    plugin = libraries[0].get_mm_plugin(plugin_name, processor.image_token, video_token)
    for kind, source in media:
        if kind == "video" and not video_token:
            continue
        given = [list(source) if isinstance(source, tuple) else source]
        lists = (given, []) if kind == "image" else ([], given)
        try:
            theirs = plugin.process_messages(
                [{"role": "user", "content": f"<{kind}>"}], *lists, [], processor
            )
        except IndexError:
            theirs = None
        if family == "pixtral" and (theirs is None or "[IMG]" not in theirs[0]["content"]):
            with pytest.raises(MediaError, match="shrinks to nothing"):
                our_text(ours, kind, source)
            continue
        assert our_text(ours, kind, source) == theirs[0]["content"], source


def test_llama_factory_trusts_the_header_of_a_trimmed_video(libraries, media):
    processor = build("qwen2_5_vl")
    plugin = libraries[0].get_mm_plugin("qwen2_vl", processor.image_token, processor.video_token)
    ours, crashes = expander("qwen2_5_vl", media_preset="llama-factory"), []
    for source in (source for kind, source in media if kind == "video" and isinstance(source, str)):
        pixels = plugin._get_mm_inputs([], [source], [], processor)["video_grid_thw"].tolist()
        expanded = expand_one(ours, "video", source)
        crashes.append(pixels != expanded.outputs["video_grid_thw"])
        assert ("processor_crash" in dict(expanded.notes)) == crashes[-1], source
    assert sum(crashes) == 1


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
def test_qwen_vl_utils(libraries, media, tmp_path, family):
    processor, qwen3 = build(family), family == "qwen3_vl"
    processor.save_pretrained(tmp_path)
    ours = expander(folder=tmp_path, media_preset="qwen-vl-utils")
    for kind, source in media:
        messages = [{"role": "user", "content": [{"type": kind, kind: source}]}]
        try:
            images, videos, settings = libraries[1].process_vision_info(
                messages, True, qwen3, processor.image_processor.patch_size
            )
        except ValueError:
            with pytest.raises(MediaError, match="aspect ratio"):
                our_text(ours, kind, source)
            continue
        settings.pop("fps", None)  # It only times the positions.
        if qwen3:
            settings["do_resize"] = False
            if videos:
                videos, settings["video_metadata"] = [videos[0][0]], [videos[0][1]]
        theirs = processor(text=[ours.placeholder(kind)], images=images, videos=videos, **settings)
        assert our_text(ours, kind, source) == processor.tokenizer.decode(theirs["input_ids"][0]), source


PARTS = {
    "image": [
        {"max_pixels": 50_176},
        {"min_pixels": 400_000, "max_pixels": 500_000},
        {"resized_height": 280, "resized_width": 420},
        {"resized_height": 280},
    ],
    "file": [
        {"fps": 4},
        {"nframes": 7, "max_pixels": 140_000},
        {"fps": 0.1, "min_frames": 5},
        {"max_frames": 5, "min_pixels": 4096, "total_pixels": 20_000},
        {"resized_height": 64, "resized_width": 100, "video_start": 1.25, "video_end": 4},
        {"video_start": 3, "min_pixels": 4096},
        {"nframes": 52},
        {"nframes": 4, "fps": 1},
        {"video_start": 4.9},
    ],
    "frames": [{"sample_fps": 0.05, "max_pixels": 140_000}, {"raw_fps": 30, "fps": 1}],
}


class _Decoder:
    """Stands in for torchcodec, which needs FFmpeg's own libraries."""

    def __init__(self, path, **_):
        self._frames, _, facts = trainers.read_video(path)
        self.metadata = SimpleNamespace(average_fps=facts["video_fps"], num_frames=len(self._frames))

    def get_frames_at(self, indices):
        return SimpleNamespace(data=self._frames[indices])


@pytest.mark.parametrize(("source", "asked"), [(source, each) for source in PARTS for each in PARTS[source]])
def test_qwen_vl_utils_reads_a_parts_own_limits(libraries, tmp_path, monkeypatch, source, asked):
    vision, processor = libraries[1], build("qwen3_vl")
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", SimpleNamespace(VideoDecoder=_Decoder))
    monkeypatch.setitem(vision.VIDEO_READER_BACKENDS, "torchvision", vision._read_video_torchcodec)
    kind, file = "image" if source == "image" else "video", str(write_image(tmp_path / "a.png", 640, 480))
    if kind == "video":
        file = [file] * 3 if source == "frames" else str(write_video(tmp_path / "a.mp4", frames=50))
    part = {"type": kind, kind: file, **asked}
    ours = expander("qwen3_vl", media_preset="qwen-vl-utils")
    text, refs = ours.placeholder(kind), [read_ref(kind, part)]
    try:
        images, videos, _ = vision.process_vision_info([{"role": "user", "content": [part]}], True, True, 16)
    except (AssertionError, ValueError):
        with pytest.raises(MediaError, match="qwen-vl-utils"):
            ours.expand(text, refs, None)
        return
    frames = {"videos": [videos[0][0]], "video_metadata": [videos[0][1]]} if videos else {}
    theirs = processor(text=[text], images=images, **frames, do_resize=False, do_sample_frames=False)
    assert spliced(text, ours.expand(text, refs, None)) == processor.tokenizer.decode(theirs["input_ids"][0])


def test_a_parts_limit_must_be_a_number():
    with pytest.raises(MediaError, match="max_pixels must be a positive number, not 'big'"):
        opened = expander("qwen3_vl", media_preset="qwen-vl-utils")
        expand_one(opened, "image", width=64, height=64, options=(("max_pixels", "big"),))


@pytest.mark.parametrize(
    ("family", "plugin_name"),
    [
        ("gemma4", "gemma4"),
        ("llama4", "llama4"),
        ("qwen2_5_omni", "qwen2_omni"),
        ("qwen3_omni_moe", "qwen2_omni"),
    ],
)
def test_llama_factory_with_newer_families(libraries, media, tmp_path, family, plugin_name):
    processor = build(family)
    if "omni" in family:  # Here the video processor is called with nothing but its own settings.
        processor.video_processor.do_sample_frames = False
    processor.save_pretrained(tmp_path)
    ours, named = expander(folder=tmp_path, media_preset="llama-factory"), real.NAMED_TOKENS.get(family, {})
    markers = {name: token for name, token in named.items() if name.endswith(("_bos_token", "_eos_token"))}
    tokens = [getattr(processor, f"{kind}_token", None) for kind in MODALITIES]
    plugin = libraries[0].get_mm_plugin(plugin_name, *tokens, **markers)
    cases = [media[0], media[4], media[-5], media[-1], ("audio", 16_001), ("audio", 90_000)]
    for kind, source in (case for case in cases if tokens[MODALITIES.index(case[0])]):
        given = np.zeros(source) if kind == "audio" else list(source) if isinstance(source, tuple) else source
        lists = [[given] if each == kind else [] for each in MODALITIES]
        theirs = plugin.process_messages([{"role": "user", "content": f"<{kind}>"}], *lists, processor)
        stated = {"samples": source, "sample_rate": 16_000} if kind == "audio" else {"source": source}
        assert spliced(ours.placeholder(kind), expand_one(ours, kind, **stated)) == theirs[0]["content"], (
            source
        )


def test_what_a_preset_does_not_repeat_is_an_estimate():
    planned = plan("lfm2_vl", media_preset="llama-factory")
    assert "Any image is estimated" in planned.notices[-1]
    assert expand_one(planned.open(), "image", width=64, height=64).estimate
