"""From a data file and a saved model to ids, against the real processor's `apply_chat_template`."""

import json

import av
import numpy as np
import pytest
import soundfile

pytest.importorskip("torch")

import tokstat
from tests.media import real
from tests.media.demos import load_processor_in
from tests.media.files import expand_one, expander, plan, sound, spliced, write_image, write_video
from tokstat.conversation import MediaRef
from tokstat.media import MediaError

pytestmark = pytest.mark.slow

TEMPLATE = """\
{{- bos_token or '' -}}
{%- for turn in messages -%}
  {{- '[' + turn.role + ']\\n' -}}
  {%- if turn.content is string -%}{{- turn.content -}}{%- else -%}
    {%- for part in turn.content -%}
      {{- part.text if part.type == 'text' else MARKS[part.type] -}}
    {%- endfor -%}
  {%- endif -%}
{%- endfor -%}"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    soundfile.write(folder / "long.wav", sound(60_000), 16_000)
    soundfile.write(folder / "short.flac", sound(16_001), 16_000)
    return {
        "image": [
            write_image(folder / "a.jpg", 300, 110, orientation=6),
            write_image(folder / "b.png", 31, 20),
        ],
        "video": [write_video(folder / "a.mov", frames=45, samples=70_001), write_video(folder / "b.mp4")],
        "audio": [folder / "short.flac", folder / "long.wav"],
    }


def save(family, folder, template=TEMPLATE):
    processor, rule = real.build(family, lambda choices: choices[0]), plan(family).processor
    marks = {kind: rule.placeholder(kind) for kind in rule.settings}
    processor.chat_template = template.replace("MARKS", json.dumps(marks))
    processor.save_pretrained(folder)
    return load_processor_in(folder), list(marks)


def conversation(media):
    parts = [{"type": kind, kind: str(path)} for kind, path in media]
    ask, answer = ({"type": "text", "text": text} for text in ("\nWhat is this?", "A test."))
    return [{"role": "user", "content": [*parts, ask]}, {"role": "assistant", "content": [answer]}]


def totals(conversations, folder, **options):
    data, rows = folder / "data.jsonl", folder / "rows.jsonl"
    data.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in conversations))
    report = tokstat.analyze(data, model=str(folder), per_sample=rows, workers=1, **options).to_dict()
    assert report["exact"]
    return [json.loads(line)["total"] for line in rows.read_text().splitlines()]


@pytest.mark.parametrize("family", real.NEWER_FAMILIES)
def test_a_dataset_has_the_real_processors_lengths(tmp_path, files, family):
    processor, kinds = save(family, tmp_path)
    samples = [[(kind, path) for path in files[kind]] for kind in kinds]
    samples += [[(kind, files[kind][0]) for kind in kinds], []]
    expected = [len(processor.apply_chat_template(conversation(each), tokenize=True)[0]) for each in samples]
    assert totals(map(conversation, samples), tmp_path) == expected


def test_mllama_adds_a_missing_bos(tmp_path, files):
    processor, _ = save("mllama", tmp_path, TEMPLATE.replace("bos_token or ", ""))
    messages = conversation([("image", files["image"][0])])
    ids = list(processor.apply_chat_template(messages, tokenize=True)[0])
    assert processor.tokenizer.bos_token_id in ids and totals([messages], tmp_path) == [len(ids)]


@pytest.mark.parametrize("family", ["qwen2_5_omni", "qwen3_omni_moe"])
@pytest.mark.parametrize("settings", [{}, {"fps": 1.5, "max_frames": 6}])
def test_a_sound_track_is_woven_into_its_video(tmp_path, files, family, settings):
    processor, _ = save(family, tmp_path)
    (loud, silent), clip = files["video"], files["audio"][0]
    with av.open(loud) as container:
        track = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]) / 2**15
    media = [("video", silent), ("audio", clip), ("video", loud)]
    text = processor.apply_chat_template(conversation(media))
    expected = processor(
        text=text,
        videos=[str(silent), str(loud)],
        audio=[soundfile.read(clip)[0], track],
        audio_from_video_indices=[None, 1],
        load_audio_from_video=True,
        **settings,
    )["input_ids"][0]
    settings = settings | {"use_audio_in_video": True}
    refs = [MediaRef(kind, str(path)) for kind, path in media]
    ours = expander(None, settings, folder=tmp_path).expand(text, refs, None)
    assert processor.tokenizer.encode(spliced(text, ours)) == list(expected)
    assert ["sound_tokens" in splice.info for splice in ours.splices] == [False, False, True]
    assert expander("hf", settings, folder=tmp_path).expand(text, refs, None).input_ids == list(expected)
    assert totals([conversation(media)], tmp_path, processor_args=settings) == [len(expected)]


def test_the_sound_of_a_video_without_a_file_is_assumed():
    opened = expander("qwen2_5_omni", {"load_audio_from_video": True})
    expanded = expand_one(opened, "video", width=64, height=48, frames=40, fps=10)
    assert (expanded.splices[0].info["sound_tokens"], expanded.estimate) == (4 * 25, True)


def test_every_model_type_finds_the_family_that_transformers_would_load(tmp_path):
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    def family(name, **content):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(content))
        return plan(folder=folder).name

    found = {model_type: family("config", model_type=model_type) for model_type in PROCESSOR_MAPPING_NAMES}
    assert found == {
        model_type: family("processor_config", processor_class=name)
        for model_type, name in PROCESSOR_MAPPING_NAMES.items()
    }
    assert found["qwen3_5"] == "qwen3_vl" and set(found.values()) >= {*real.NEWER_FAMILIES, "voxtral"}


def test_an_unknown_family_is_named_with_the_way_to_count_it(tmp_path):
    (tmp_path / "processor_config.json").write_text('{"processor_class": "AriaProcessor"}')
    with pytest.raises(MediaError, match=r"AriaProcessor\. Pass --processor hf"):
        expander(folder=tmp_path).placeholder("image")
