"""Each of ms-swift's formats against digests of the real trainer's results, and how one is chosen.

`python -m scripts.ask_trainer ms-swift` records the digests anew.
"""

import json
import shutil

import pytest

import tokstat
from comparisons.trainers import ms_swift_formats as quick
from tests.support import ROOT
from tokstat.render.prompts.ms_swift import format_names, load_format
from tokstat.render.prompts.ms_swift_tools import MS_SWIFT_TOOLS

RECORDED = json.loads(quick.FILE.read_bytes())
ASKED, ANSWERED = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
CHAT = {"messages": [ASKED, ANSWERED]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    quick.write_stand_ins(folder := tmp_path_factory.mktemp("formats"), RECORDED["tokens"])
    return folder


@pytest.fixture
def analyze(root):
    def analyze(records=(CHAT,), folder="bytes", **options):
        model = str(root / "models" / folder)
        return tokstat.analyze([*records], model=model, trainer="ms-swift", trainer_args=options, workers=1)

    return analyze


@pytest.mark.slow
def test_every_format_gives_what_the_trainer_gave(root):
    digests = RECORDED["digests"]
    cases = quick.cases(RECORDED, RECORDED["seed"], RECORDED["records"], digests)
    assert {
        case.name: quick.digest(quick.count(root, case, RECORDED["date"]), case) for case in cases
    } == digests


def test_all_that_is_counted_has_a_digest_and_is_in_the_manual():
    wanted = {f"agent_template/{name}" for name in MS_SWIFT_TOOLS}
    for name in format_names():
        prompt = load_format(name)
        wanted |= {f"{name}/{aspect}" for aspect in {"chat", "tools", *prompt.media} - {*prompt.uncounted}}
    assert {case.rpartition("/")[0] for case in RECORDED["digests"]} == wanted
    listed = (ROOT / "docs" / "ms-swift-formats.md").read_text("utf-8").partition("## The templates")[2]
    assert {*listed.split("`")[1::2]} >= {*format_names(), *MS_SWIFT_TOOLS}


@pytest.mark.parametrize(
    ("options", "template"),
    [
        ({"model": "Qwen/Qwen2.5-7B-Instruct-AWQ"}, "qwen2_5"),
        ({"model": "/models/Qwen2___5-VL-3B-Instruct/"}, "qwen2_5_vl"),
        ({"model": "/hub/models--Qwen--Qwen3-30B-A3B/snapshots/0123"}, "qwen3"),
        ({"model": "Qwen/Qwen3-Next-80B-A3B-Instruct"}, "qwen3_nothinking"),
        ({"model": "LLM-Research/Llama-3.2-1B-Instruct", "model_type": "llama"}, "llama3_2"),
        ({"model": "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B"}, "deepseek_r1"),
        ({"model": "google/gemma-4-E2B-it"}, "gemma4_nothinking"),
        ({"model": "Qwen/Qwen3-8B", "model_type": "gpt_oss"}, "gpt_oss"),
    ],
)
def test_the_template_follows_from_the_registry(root, options, template):
    counter = tokstat.TokenCounter(str(root / "models" / "bytes"), trainer="ms-swift", trainer_args=options)
    assert counter.recipe.trainer.prompt_format == template


@pytest.mark.parametrize(
    ("file", "content", "template"),
    [
        ("config.json", {"model_type": "llama", "architectures": ["GptOssForCausalLM"]}, "gpt_oss"),
        ("args.json", {"model_type": "gpt_oss"}, "gpt_oss"),
        ("args.json", {"model_type": "gpt_oss", "template": "phi4"}, "phi4"),
    ],
)
def test_the_template_follows_from_a_checkpoints_files(root, tmp_path, file, content, template):
    shutil.copytree(root / "models" / "bytes", folder := tmp_path / "checkpoint-9")
    (folder / file).write_text(json.dumps(content))
    assert tokstat.TokenCounter(str(folder), trainer="ms-swift").recipe.trainer.prompt_format == template


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "me/Qwen3-8B-tuned"}, "template is not set"),
        ({"model_type": "llama"}, "template is not set"),
        ({"model": "google/paligemma-3b-pt-224"}, "template is paligemma, which tokstat cannot count.*audit"),
    ],
)
def test_a_template_is_never_guessed(analyze, options, message):
    with pytest.raises(tokstat.TokstatError, match=message):
        analyze(**options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"template": "glm5_2", "ENV": {"REASONING_EFFORT": "high"}}, "ENV.REASONING_EFFORT"),
        ({"template": "gpt_oss", "template_backend": "jinja", "folder": "bytes-jinja"}, "template_backend"),
        ({"template": "glm4_5v", "truncation_strategy": "right"}, "truncation_strategy"),
        ({"model": "mistralai/Devstral-Small-2505"}, "model"),
        ({"template": "paligemma", "command": "pt"}, "template"),
    ],
)
def test_what_a_template_does_unfollowed_makes_an_estimate(analyze, options, named):
    (reason,) = analyze(**options)["trainer"]["estimates"]
    assert reason.startswith(f"{named} ")


@pytest.mark.parametrize(
    ("template", "columns", "code"),
    [
        ("minicpm5", {"tools": [{"name": "now"}]}, "template_error"),
        ("chatml", {"tools": [{"name": "now"}]}, "trainer_skips"),
        ("kimi_vl", {"images": ["a.png"]}, "media_error"),
    ],
)
def test_only_the_record_that_cannot_be_counted_is_refused(analyze, template, columns, code):
    report = analyze([CHAT | columns, CHAT], template=template, lazy_tokenize=False)
    assert [one["count"] for one in report["findings"] if one["code"] == code] == [1]
    assert report["total_tokens"] == analyze(template=template, lazy_tokenize=False)["total_tokens"]


def test_rows_that_are_grouped_by_length_are_not_tokenized_lazily(analyze):
    """`BaseArguments._init_lazy_tokenize`. A dropped record is then not replaced, and takes no step."""
    records = [CHAT, {"messages": [ASKED, ANSWERED | {"content": "Hello" * 200}]}]
    options = {"template": "kimi_vl", "max_length": 500, "gradient_accumulation_steps": 1}
    assert analyze(records, group_by_length=True, **options)["trainer"]["steps"] == 3 * 1


def test_an_image_path_in_tags_makes_its_record_an_estimate(root):
    options = {"trainer": "ms-swift", "trainer_args": {"template": "kimi_vl"}}
    tagged = {"messages": [ASKED | {"content": "<img>a.png</img>"}, ANSWERED]}
    measured = tokstat.TokenCounter(str(root / "models" / "bytes"), **options).measure_batch(
        [CHAT, tagged], None
    )
    assert [*measured.estimates] == [1]
