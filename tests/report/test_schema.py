import json
import re
import subprocess
import sys
from collections import Counter
from importlib import resources

import jsonschema
import pytest

import tokstat
from tests.report.examples import STORED, compared, on_screen, stored
from tests.support import ROOT, SAMPLES, chat, invoke, write_jsonl
from tokstat.errors import TokstatError
from tokstat.report.build.merge import merge
from tokstat.report.comparison import compare as side_by_side
from tokstat.report.model import Report
from tokstat.report.overview import report_blocks
from tokstat.report.writers import html, markdown

SCHEMA = json.loads(resources.files("tokstat.report").joinpath("report.schema.json").read_bytes())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
CHAT = SAMPLES / "chat.jsonl"


def _merged(**_):
    shards = {str(at): tokstat.analyze(CHAT, shard=f"{at}/2", group_by="source").data for at in range(2)}
    return Report(merge(shards))


def _incomplete(folder, **_):
    (folder / "cut.json").write_text(json.dumps([chat("Hi", "Hello"), chat("Bye", "Goodbye")])[:-30])
    return tokstat.analyze(folder / "cut.json")


def _empty_shard(folder, **_):
    path = write_jsonl(folder / "one.jsonl", [chat("Hi", "Hello")])
    shards = (tokstat.analyze(path, shard=f"{at}/3", max_length=8, batch_size=2) for at in range(3))
    return next(shard for shard in shards if not shard["total_samples"])


# How to make each kind of report, and what shows that it is of that kind.
KINDS = {
    "plain": (lambda **_: tokstat.analyze(CHAT), lambda data: not data["exact"]),
    "in memory": (
        lambda **_: tokstat.analyze([chat("Hi", "Hello"), {"input_ids": [1, 2], "labels": [-100, 2]}, 5]),
        lambda data: data["records"]["failed"],
    ),
    "no tokens": (
        lambda **_: tokstat.analyze([{"text": "a"}], batch_size=2),
        lambda data: data["total_tokens"]["sum"] == 0,
    ),
    "openai": (
        lambda **_: tokstat.analyze(SAMPLES / "agent.jsonl", model="gpt-4o", max_samples=2),
        lambda data: data["method"] == "openai",
    ),
    "groups": (lambda **_: tokstat.analyze(CHAT, group_by="source"), lambda data: data["groups"]),
    "pairs": (lambda **_: tokstat.analyze(SAMPLES / "preferences.jsonl"), lambda data: data["preference"]),
    "media": (
        lambda qwen3, **_: tokstat.analyze(SAMPLES / "multimodal.jsonl", model=qwen3, processor="qwen2_5_vl"),
        lambda data: data["media"].keys() == {"image", "video"},
    ),
    "budgets": (
        lambda qwen3, **_: tokstat.analyze(SAMPLES / "agent.jsonl", model=qwen3, thinking_budget=[0, 16]),
        lambda data: data["reasoning"]["budgets"][1]["turns_cut"],
    ),
    "budget without reasoning": (
        lambda **_: tokstat.analyze([chat("Hi", "Hello")], thinking_budget=8),
        lambda data: data["reasoning"]["samples"] == 0,
    ),
    "cost": (
        lambda **_: tokstat.analyze(CHAT, epochs=1.5, batch_size=4, price_per_million=3, truncate="left"),
        lambda data: data["training"]["cost"],
    ),
    "epochs alone": (lambda **_: tokstat.analyze(CHAT, epochs=2), lambda data: data["training"]["tokens"]),
    "shard": (lambda **_: tokstat.analyze(CHAT, shard="0/2"), lambda data: data["state"]),
    "merged": (_merged, lambda data: data["provenance"]["merged_shards"] == 2),
    "incomplete": (_incomplete, lambda data: not data["complete"]),
    "empty shard": (_empty_shard, lambda data: data["records"]["read"] == 0),
}


def write_every_way(data):
    named = [("a", data), ("b", stored()), ("c", data)]
    json.dumps(side_by_side(named), allow_nan=False)
    documents = report_blocks(data, full=False), report_blocks(data), compared(named)
    return [write(blocks) for blocks in documents for write in (on_screen, markdown.render, html.render)]


def parts_of(rule):
    yield rule
    referred = [SCHEMA["$defs"][rule["$ref"].rpartition("/")[2]]] if "$ref" in rule else []
    for inner in referred:
        yield from parts_of(inner)


def undocumented(value, rule, place=""):
    """The keys that the schema allows, as it allows any, but does not describe."""
    rules = [*parts_of(rule)]
    known = {key: inner for one in rules for key, inner in one.get("properties", {}).items()}
    if isinstance(value, list) and "items" in rule:
        for item in value:
            yield from undocumented(item, rule["items"], f"{place}[]")
    elif isinstance(value, dict) and (known or "additionalProperties" in rule):
        for key, item in value.items():
            inner = known.get(key, rule.get("additionalProperties"))
            yield from undocumented(item, inner, f"{place}.{key}") if inner else [f"{place}.{key}"]


def test_the_schema_is_a_schema():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


def test_the_schema_is_the_one_that_the_types_give():
    subprocess.run([sys.executable, "-m", "scripts.write_schema", "--check"], cwd=ROOT, check=True)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_report_fits_the_schema_loads_and_renders(kind, tmp_path, qwen3, encodings):
    make, is_of_its_kind = KINDS[kind]
    make(folder=tmp_path, qwen3=qwen3).save(tmp_path / "report.json")
    data = json.loads((tmp_path / "report.json").read_bytes())
    assert is_of_its_kind(data)
    VALIDATOR.validate(data)
    assert [*undocumented(data, SCHEMA)] == []
    assert Report.load(tmp_path / "report.json").to_dict() == data
    for text in write_every_way(data):
        assert f"{data['total_tokens']['sum']:,}" in text


def test_the_manual_names_every_key_of_the_report_and_of_a_limit():
    page = (ROOT / "docs" / "report.md").read_text(encoding="utf-8")
    keys = [*SCHEMA["properties"], *SCHEMA["$defs"]["LimitRow"]["properties"]]
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_a_stored_report_of_version_1_loads_whole_and_renders():
    data = Report.load(STORED).to_dict()
    assert data == stored()
    assert data["schema_version"] == 1
    VALIDATOR.validate(data)
    assert [key for key, value in data.items() if not value] == ["estimated_samples"]
    for text in write_every_way(data):
        assert f"{data['total_tokens']['sum']:,}" in text


def saved(folder, data):
    (folder / "report.json").write_text(json.dumps(data))
    return folder / "report.json"


def test_keys_and_findings_of_a_later_release_are_kept(tmp_path):
    data = stored() | {"later": [1]}
    data["limits"][0]["later"] = {}
    data["findings"][0]["code"] = "later_finding"
    assert Report.load(saved(tmp_path, data)).to_dict() == data
    assert all("later_finding" in re.sub(r"\\|<wbr>", "", text) for text in write_every_way(data))


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    result = invoke("compare", STORED, saved(tmp_path, {"schema_version": 2}))
    assert result.exit_code == 2
    assert "has schema_version 2, and this tokstat reads up to 1. Upgrade tokstat." in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_powershell_redirected_loads(tmp_path, encoding):
    (tmp_path / "report.json").write_text(json.dumps(stored()), encoding=encoding)
    assert Report.load(tmp_path / "report.json").to_dict() == stored()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a JSON report"),
        (STORED.read_bytes()[:900], "is not a JSON report"),
        (b"\x89PNG\xff\xfe", "is not a JSON report"),
        (b"[" * 100_000, "is not a JSON report"),
        (CHAT.read_bytes(), "is not a JSON report"),
        (b"[]", "has no schema_version"),
        (b'{"schema_version": "1"}', "has no schema_version"),
        (b'{"schema_version": 1}', "total_samples is missing"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_report_is_named(tmp_path, content, message):
    (tmp_path / "odd.json").write_bytes(content)
    with pytest.raises(TokstatError, match=rf"odd\.json .*{message}"):
        Report.load(tmp_path / "odd.json")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (("total_samples",), "total_samples and histogram disagree"),
        (("records", "read"), "total_samples and records disagree"),
        (("total_tokens", "sum"), "total_tokens and histogram disagree"),
        (("breakdown", "user"), "total_tokens and breakdown disagree"),
        (("distribution", "0-512"), "distribution and histogram disagree"),
    ],
)
def test_figures_that_contradict_each_other_are_refused(tmp_path, path, message):
    with pytest.raises(TokstatError, match=message):
        Report.load(saved(tmp_path, changed(path, lambda old: old + 1)))


GONE = object()


def changed(path, change):
    holder = data = stored()
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = change(holder[path[-1]])
    if holder[path[-1]] is GONE:
        del holder[path[-1]]
    return data


def places(value, path=()):
    """Every key, and the first item of every list. One block of statistics stands for all."""
    if isinstance(value, dict) and "percentiles" in value and path != ("total_tokens",):
        value = {key: value[key] for key in value.keys() & {"turns"}}
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if type(value) is list else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [GONE, None, "x", -1, 0, 0.5, 2**63 - 1, float("nan"), [], {}], ids=range(10)
)
def test_a_damaged_report_is_refused_or_else_harmless(tmp_path, damage):
    """Whatever our own checker lets in, jsonschema accepts and every writer can write."""
    outcomes = Counter()
    for path in places(stored()):
        if path[:4] == ("provenance", "settings", "processor", "settings") and len(path) > 4:
            continue
        try:
            data = Report.load(saved(tmp_path, changed(path, lambda _: damage))).to_dict()
        except TokstatError:
            outcomes["refused"] += 1
            continue
        outcomes["loaded"] += 1
        try:
            VALIDATOR.validate(data)
            write_every_way(data)
        except Exception as error:
            error.add_note(f"at {path}")
            raise
    assert outcomes["refused"] > 50
