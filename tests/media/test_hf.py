"""Real checkpoints on real records, by our rule and through `--processor hf`."""

import json
import random

import pytest
import soundfile

pytest.importorskip("torch")

from tests.media import real
from tests.media.demos import CASES, SMOLVLM2, conversations, model_folder, real_ids, real_processor
from tests.media.files import expand_one, expander, plan, sound, spliced, write_image, write_video
from tokstat.conversation import MediaRef
from tokstat.errors import TokstatError
from tokstat.media import MediaError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("model", "file"), CASES)
def test_demo_records_get_the_ids_of_apply_chat_template(shared, model, file):
    path, tokenizer = shared / "corpus" / "llama-factory" / file, real_processor(model).tokenizer
    planned = plan(folder=model_folder(model))
    opened = planned.open()
    assert set(planned.tokens) <= set(tokenizer.get_vocab())
    for (messages, refs), ids in zip(conversations(path), real_ids(model, path), strict=True):
        template = planned.video_chat_template if refs[0].kind == "video" else planned.chat_template
        text = tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
        expanded = opened.expand(text, refs, str(path.parent))
        assert tokenizer.encode(spliced(text, expanded), add_special_tokens=False) == ids


@pytest.mark.parametrize("cue", [False, True])
def test_built_in_templates_render_as_the_real_ones(cue):
    for family, kind, field in (
        ("smolvlm", "video", "video_chat_template"),
        ("qwen2_audio", "audio", "chat_template"),
    ):
        processor = real.build(family, random.Random(0).choice)
        text, item = {"type": "text", "text": " Hi\n"}, {"type": kind}
        turns = [[item, text, item], "Fine.", [{"type": "image"}, text], [text]]
        for roles in (["user", "assistant"] * 2, ["system", "user", "assistant", "user"]):
            messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)]
            template = getattr(plan(family).processor, field)
            assert processor.tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, add_generation_prompt=cue
            ) == processor.apply_chat_template(messages, add_generation_prompt=cue)


@pytest.fixture(scope="module")
def refs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    soundfile.write(folder / "a.wav", sound(50_000, 2), 44_100)
    frame = write_image(folder / "frame.png", 70, 50).read_bytes()
    return [
        MediaRef("image", str(write_image(folder / "a.jpg", 300, 110, orientation=6))),
        MediaRef("video", str(write_video(folder / "a.mkv", frames=45, rotation=90))),
        MediaRef("image", width=90, height=200),
        MediaRef("audio", str(folder / "a.wav")),
        MediaRef("audio", duration=1.5),
        MediaRef("video", (frame,) * 4),
    ]


@pytest.mark.parametrize("family", real.FAMILIES)
def test_hf_and_the_rule_agree_on_files(tmp_path, refs, family):
    processor = real.build(family, lambda choices: choices[0])
    processor.save_pretrained(tmp_path)
    rule, audit = expander(folder=tmp_path), expander("hf", folder=tmp_path)
    kinds = plan(family).processor.settings
    for sample in (refs[:-1], refs[-1:]):
        if sample := [ref for ref in sample if ref.kind in kinds]:
            start = processor.tokenizer.bos_token or "A"
            text = start + "-".join(audit.placeholder(ref.kind) for ref in sample)
            ours, theirs = rule.expand(text, sample, None), audit.expand(text, sample, None)
            assert [(s.start, s.end, s.text, s.media_token) for s in ours.splices] == [
                (s.start, s.end, s.text, s.media_token) for s in theirs.splices
            ]
            assert processor.tokenizer.encode(spliced(text, ours)) == theirs.input_ids
            grids = [name for name in ours.outputs if name.endswith("grid_thw")]
            assert [ours.outputs[name] for name in grids] == [theirs.outputs[name] for name in grids]


def test_hf_takes_settings_and_refuses_unknown_ones():
    folder = model_folder(SMOLVLM2)
    opened = expander("hf", {"do_image_splitting": False, "image_seq_len": 9, "video.fps": 2}, folder=folder)
    assert expand_one(opened, "image", width=640, height=480).splices[0].text.count("<image>") == 9
    video = expand_one(opened, "video", width=32, height=32, frames=30, fps=10)
    assert video.splices[0].text.count("<image>") == 6 * 9
    with pytest.raises(TokstatError, match="Did you mean 'do_image_splitting'"):
        expander("hf", {"do_image_spliting": False}, folder=folder)


def test_hf_reports_refusals_and_crashes(tmp_path):
    real.build("qwen2_vl", lambda choices: choices[0]).save_pretrained(tmp_path)
    opened = expander("hf", {"fps": 2}, folder=tmp_path)
    with pytest.raises(MediaError, match="aspect ratio"):
        expand_one(opened, "image", width=2010, height=10)
    with pytest.raises(MediaError, match="never fetches"):
        expand_one(opened, "video", "https://example.invalid/a.mp4")
    with pytest.raises(MediaError, match="--processor"):
        opened.placeholder("audio")
    expanded = expand_one(opened, "video", width=28, height=28, frames=230, fps=30)
    assert ([code for code, _ in expanded.notes], expanded.outputs["video_grid_thw"][0][0]) == (
        ["processor_crash"],
        7,
    )


def test_hf_needs_a_multimodal_model(qwen3):
    with pytest.raises(TokstatError, match="no multimodal processor"):
        expander("hf", folder=qwen3)


OWN_CODE = """
from transformers import BatchFeature, ProcessorMixin

class StripProcessor(ProcessorMixin):
    def __init__(self, image_processor=None, tokenizer=None, chat_template=None):
        self.image_token = "<image>"
        super().__init__(image_processor, tokenizer, chat_template=chat_template)

    def __call__(self, images=None, text=None, **kwargs):
        first, *rest = text.split("<image>")
        runs = ["[" + "<image>" * (image.height // 10) + "]" for image in images[0]]
        return BatchFeature(self.tokenizer([first + "".join(map(str.__add__, runs, rest))]))
"""


def test_hf_runs_a_models_own_code_only_when_trusted(tmp_path):
    real.build("llava", lambda choices: choices[0]).save_pretrained(tmp_path)
    (tmp_path / "strips.py").write_text(OWN_CODE)
    for name in ("processor_config.json", "tokenizer_config.json"):
        config = json.loads((tmp_path / name).read_text()) | {"processor_class": "StripProcessor"}
        config["auto_map"] = {"AutoProcessor": "strips.StripProcessor"}
        (tmp_path / name).write_text(json.dumps(config))
    with pytest.raises(TokstatError, match="--trust-remote-code"):
        expander("hf", folder=tmp_path)
    opened = expander("hf", folder=tmp_path, trust=True)
    text, images = "a<image>b<image>c", [MediaRef("image", width=9, height=height) for height in (10, 20)]
    assert spliced(text, opened.expand(text, images, None)) == "a[<image>]b[<image><image>]c"
