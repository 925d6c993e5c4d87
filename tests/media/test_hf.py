"""Real checkpoints on real records, by our rule and through `--processor hf`."""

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


@pytest.mark.parametrize("name", [None, "hf"])
@pytest.mark.parametrize(("model", "file"), CASES)
def test_demo_records_get_the_ids_of_apply_chat_template(shared, model, file, name):
    path, tokenizer = shared / "corpus" / "llama-factory" / file, real_processor(model).tokenizer
    planned = plan(name, folder=model_folder(model))
    opened = planned.open()
    assert set(planned.tokens) <= set(tokenizer.get_vocab())
    for (messages, refs), ids in zip(conversations(path), real_ids(model, path), strict=True):
        template = planned.video_chat_template if refs[0].kind == "video" else planned.chat_template
        text = tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
        expanded = opened.expand(text, refs, str(path.parent))
        assert tokenizer.encode(spliced(text, expanded), add_special_tokens=False) == ids
        assert expanded.input_ids == (ids if name else None)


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
        MediaRef("video", str(write_video(folder / "a.mkv", frames=45))),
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
            text = "A" + "-".join(audit.placeholder(ref.kind) for ref in sample)
            ours, theirs = rule.expand(text, sample, None), audit.expand(text, sample, None)
            assert [(s.start, s.end, s.text, s.media_token) for s in ours.splices] == [
                (s.start, s.end, s.text, s.media_token) for s in theirs.splices
            ]
            assert processor.tokenizer.encode(spliced(text, ours)) == theirs.input_ids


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
