"""What the manuals of the releases show. Nothing else is pinned, so it may change freely.

`test_stored.py` has the reports, shards and baselines that users have stored.
"""

import inspect
import json
import pkgutil
import shutil
from pathlib import Path

import pytest

import tokstat
from tests.released.surface import COMMANDS, STORED, flags, keys, outputs
from tests.support import SMOL, chat, cli, invoke, read_jsonl, write_jsonl

RELEASED = json.loads((STORED / "surface.json").read_text("utf-8"))
# Each call as the manual writes it. A `_` is an argument by position, which for a method includes `self`.
CALLS = {
    "tokstat:analyze": "_ output per_sample progress",
    "tokstat:table": "_ model",
    "tokstat:check": "_ model max_length max_over fail_on",
    "tokstat:filter": "_ model max_length dedupe output",
    "tokstat:compare": "_ model group_by",
    "tokstat:fit": "_ model max_length output",
    "tokstat:mix": "_ budget output",
    "tokstat:Report.load": "_",
    "tokstat:Report.save": "_ _",
    "tokstat:Report.to_dict": "_",
    "tokstat:TokenCounter": "_ trainer trainer_args",
    "tokstat:TokenCounter.count": "_ _",
    "tokstat:TokenCounter.measure": "_ _",
    "tokstat:TokenCounter.inspect": "_ _ side",
    "tokstat:RecordError": "_ _",
    "tokstat.errors:RecordError": "_",
    "tokstat.conversation:Conversation": "_ _",
    "tokstat.backends:Encoding": "_ _",
    "tokstat.backends:Resolved": "kind name open method templates named_tokens special_tokens context exact",
    "tokstat.media:Audio": "samples sample_rate",
    "tokstat.media:Image": "width height",
    "tokstat.media:Video": "width height frames fps sound",
    "tokstat.media:load_processor": "_ max_pixels",
    "tokstat.media:Processor.expand": "_ _",
    "tokstat.media:Processor.expand_all": "_ _",
    "tokstat.media:Processor.copies": "_ _ _",
    "tokstat.reasoning:ThinkingBudgetProcessor": "_ max_thinking_tokens think_tags nudge_from newline_bias "
    "close_bias",
    "tokstat.reasoning:ThinkingBudgetProcessor.get_thinking_stats": "_ row sequences",
    "tokstat.reasoning:ThinkingBudgetProcessor.reset": "_",
    "tokstat.reasoning:ThinkingStreamParser": "tokenizer exact think_tags starts_inside choice clock",
    "tokstat.reasoning:ThinkingStreamParser.process_chunk": "_ _",
    "tokstat.reasoning:ThinkingStreamParser.finish": "_",
    "tokstat.reasoning:ThinkingStreamParser.stats": "_",
}
BY_POSITION_TOO = {
    "tokstat.media:Audio": "_ _",
    "tokstat.media:Image": "_ _",
    "tokstat.reasoning:ThinkingBudgetProcessor.get_thinking_stats": "_ _ _",
}
PLUGINS = """
from tokstat import RecordError
from tokstat.backends import Backend, Encoding, Resolved
from tokstat.conversation import Conversation
from tokstat.media import Processor


class Bytes(Backend):
    def encode(self, text):
        if "refuse" in text:
            raise RecordError("the text is refused", "tokenizer_error")
        offsets = [(at, at + 1) for at, character in enumerate(text) for _ in character.encode()]
        return Encoding(list(text.encode()), offsets)


def resolve(request):
    if request.model is None:
        return Resolved(kind="bytes", name="UTF-8 bytes", open=Bytes, method="raw")
    source = "{{ bos_token }}{% for message in messages %}[{{ message.content }}]{% endfor %}"
    return Resolved(
        kind="bytes", name=request.model, open=Bytes, method="template", templates={"default": source},
        named_tokens={"bos_token": "^"}, special_tokens=("^",), context=8, exact=False,
    )


def read(record):
    if not isinstance(record, dict) or "riddle" not in record:
        return None
    if not record["riddle"]:
        raise RecordError("the riddle is empty")
    return Conversation([{"role": "user", "content": record["riddle"]}], "riddles")


class Strips(Processor):
    defaults = {"image": {"strip": 16}}
    default_tokens = {"image_token": "<strip>"}

    def image(self, image, place):
        return self.copies("image", image.height // self.settings["image"]["strip"])
"""
ENTRY_POINTS = """
[tokstat.backends]
bytes = released_plugins:resolve
[tokstat.formats]
riddles = released_plugins:read
[tokstat.processors]
strips = released_plugins:Strips
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def printed(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


@pytest.mark.parametrize(("name", "call"), [*CALLS.items(), *BY_POSITION_TOO.items()])
def test_a_call_in_the_manual_still_fits_the_signature(name, call):
    words = call.split()
    keywords = dict.fromkeys(word for word in words if word != "_")
    inspect.signature(pkgutil.resolve_name(name)).bind(*[None] * words.count("_"), **keywords)


@pytest.mark.parametrize("name", ["backends:Request", "media:Expansion", "media:MediaError"])
def test_a_class_that_the_manual_names_is_still_there(name):
    assert inspect.isclass(pkgutil.resolve_name(f"tokstat.{name}"))


@pytest.mark.parametrize("command", COMMANDS)
def test_flags(command):
    assert set(RELEASED["flags"][command]) - set(flags(command)) == set()


def test_every_keyword_of_analyze():
    assert tokstat.analyze("data.jsonl", **dict.fromkeys(RELEASED["keywords"]))["total_samples"] == 7
    report = tokstat.analyze(
        [Path("data.jsonl")],
        model=SMOL,
        max_length=[40, 50],
        thinking_budget=2,
        template_args={"unused": True},
        workers=1,
        output=["a.json", "a.md"],
        per_sample="a.csv",
        progress=False,
    )
    assert tokstat.Report.load("a.json").to_dict() == report.to_dict() == {key: report[key] for key in report}
    assert Path("a.md").exists() and Path("a.csv").read_text().startswith("file,line,index,total,trainable,")
    with pytest.raises(tokstat.TokstatError):
        tokstat.analyze("absent.jsonl")
    assert issubclass(tokstat.RecordError, tokstat.TokstatError)


def test_json_keys(tmp_path):
    now = outputs(tmp_path)
    lost = {name: sorted(set(then) - keys(now[name])) for name, then in RELEASED["keys"].items()}
    assert lost == {name: [] for name in lost}
    assert now["report"]["schema_version"] == 1


def test_finding_codes_and_their_severities():
    def forbidden(*rules):
        return {rule["rule"] for rule in printed("check", "data.jsonl", "-m", SMOL, *rules)["rules"]}

    for severity, codes in RELEASED["findings"].items():
        others = [word for one in RELEASED["findings"] if one != severity for word in ("--ignore", one)]
        assert set(codes) <= forbidden("--fail-on", severity, *others)
        assert set(codes) <= forbidden("--fail-on", ",".join(codes))
    Path("cut.jsonl.gz").write_bytes(Path("data.jsonl.gz").read_bytes()[:-9])
    assert "damaged_file" in [one["code"] for one in tokstat.analyze("cut.jsonl.gz")["findings"]]


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (0, "analyze data.jsonl"),
        (0, "check data.jsonl --ignore invalid_record"),
        (0, "filter data.jsonl -o kept.jsonl"),
        (1, "check data.jsonl"),
        (1, "check data.jsonl --ignore invalid_record --tokenizer simple --max-length 5"),
        (1, "filter data.jsonl --tokenizer simple --max-length 1 -o kept.jsonl"),
        (2, "analyze absent.jsonl"),
        (2, "analyze data.jsonl --no-such-flag"),
        (2, "analyze data.jsonl --max-samples 0"),
        (2, "analyze data.jsonl cut.jsonl.gz"),
        (2, "check data.jsonl --baseline baseline.json"),
        (2, "filter data.jsonl -o data.jsonl"),
        (2, "merge shard0.json"),
        (2, "compare report.json"),
        (2, "expand data.jsonl:99"),
    ],
)
def test_exit_codes(code, line):
    Path("cut.jsonl.gz").write_bytes(Path("data.jsonl.gz").read_bytes()[:-9])
    assert invoke(*line.split()).exit_code == code


def test_a_stored_baseline_still_judges():
    line = ("check", "data.jsonl", "-m", SMOL, "--ignore", "error", "--baseline", "baseline.json")
    assert invoke(*line, "--max-drift", "0%").exit_code == 0
    assert invoke(*line, "--max-length", 999, "--group-by", "source", "--workers", 1).exit_code == 0
    write_jsonl(Path("data.jsonl"), [chat("Hi", "Hello")])
    assert invoke(*line).exit_code == 1


def test_a_stored_per_sample_table_has_todays_rows():
    tokstat.analyze("data.jsonl", model=SMOL, per_sample="today.jsonl")
    for then, now in zip(read_jsonl("rows.jsonl"), read_jsonl("today.jsonl"), strict=True):
        assert then.keys() <= now.keys() and set(then["findings"]) <= set(now["findings"])
        assert [now[key] for key in ("file", "line", "index", "total")] == [*then.values()][:4]


def test_a_stored_config_file():
    config = ("--config", "config.toml")
    settings = printed("analyze", "data.jsonl", *config)["provenance"]["settings"]
    assert (settings["max_length"], settings["template_args"]) == ([32, 64], {"enable_thinking": False})
    assert (settings["group_by"], settings["epochs"], settings["max_record_size"]) == ("source", 2, 1 << 20)
    verdict = printed("check", "data.jsonl", *config, "--max-over", "90%")
    limits = {rule["rule"]: rule["limit"] for rule in verdict["rules"]}
    assert verdict["model_name"] == SMOL and "invalid_record" not in limits
    assert {
        "max-length": 200,
        "max-percentile 95": 300,
        "drift mean": 5,
        "duplicate": 0,
    }.items() <= limits.items()
    assert printed("filter", "data.jsonl", *config, "-o", "kept.jsonl")["kept"] == 6
    assert printed("filter", "data.jsonl", *config, "-o", "kept.jsonl", "--no-dedupe")["kept"] == 7


def test_documented_plugins():
    Path("released_plugins.py").write_text(PLUGINS, "utf-8")
    (installed := Path("released_plugins-1.0.dist-info")).mkdir()
    (installed / "METADATA").write_text("Name: released-plugins\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(ENTRY_POINTS)
    records = [chat("née", "海"), chat("refuse", "a"), {"riddle": "Why?"}, {"riddle": ""}]
    write_jsonl(Path("own.jsonl"), records)

    cli("analyze", "own.jsonl", "--tokenizer", "bytes", "--per-sample", "own-rows.jsonl")
    counted, refused, riddle, empty = read_jsonl("own-rows.jsonl")
    assert (counted["user"], counted["assistant"], counted["total"], riddle["total"]) == (4, 3, 7, 4)
    assert (refused["findings"], empty["findings"]) == (["tokenizer_error"], ["invalid_record"])

    report = json.loads(cli("analyze", "own.jsonl", "--tokenizer", "bytes", "-m", "mine", "--json").stdout)
    assert report["total_tokens"]["sum"] == len("^[née][海]^[Why?]".encode())
    assert (report["exact"], report["context_length"], report["formats"]["riddles"]) == (False, 8, 1)

    write_jsonl(Path("own.jsonl"), [{"text": "<image>", "images": ["absent.png"]}])
    media = ("--processor", "strips", "--processor-arg", "strip=8", "--assume-image-size", "32x80")
    report = json.loads(cli("analyze", "own.jsonl", *media, "--json").stdout)
    assert report["media"]["image"]["tokens"] == 80 // 8


def test_documented_processors():
    from tokstat.media import Image, Video, load_processor

    processor = load_processor("opencua", max_pixels=602112)
    expansion = processor.expand(Image(width=640, height=480))
    assert expansion.media_tokens == 391 and expansion.text == "<|media_placeholder|>" * 391
    assert all(hasattr(expansion, name) for name in ("grid_thw", "tiles", "sampled_frames", "notes"))
    sample = processor.expand_all([Image(640, 480), Video(width=320, height=240, frames=300, fps=30)])
    assert sample.video_grid_thw == [[10, 18, 22]] and sample.second_per_grid_ts == [1.0]
