"""What differs between releases of transformers. `.ci/quick` runs these on the oldest and the newest."""

import json
from datetime import date
from importlib.util import find_spec

import numpy as np
import pytest
import transformers

import tokstat
from tests.backends.models import tiny_model
from tests.render.oracle import calling, thinking
from tests.support import SMOL, auto_tokenizer, chat, reference_length
from tokstat.backends import cache, resolve
from tokstat.media.pipeline import plan_media
from tokstat.settings import CounterSettings

pytestmark = pytest.mark.base

WHOLE = "{% for message in messages %}{{ message | tojson }}{% endfor %}"


@pytest.fixture
def template(tmp_path):
    def write(source):
        (path := tmp_path / "template.jinja").write_text(source)
        return path

    return write


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_template_sees_the_keys_that_this_release_gives_it(rows, template, engine):
    nulls = calling({"port": "Sète"}, reasoning_content=None, name=None)
    nulls["messages"][1]["content"] = None
    records = [nulls, *map(thinking, ("reasoning_content", "thinking", "reasoning"))]
    found = rows(records, model=SMOL, chat_template=template(WHOLE), engine=engine)
    assert [row["total"] for row in found] == [
        reference_length(SMOL, record, chat_template=WHOLE) for record in records
    ]


def test_other_objects_print_as_in_this_release(rows, template):
    source, record = "{{ messages[1].sent }} {{ messages[1] }}", chat("Hi", "Ho")
    record["messages"][1] |= {"sent": date(2026, 3, 14), "steps": range(3)}
    (row,) = rows([record], model=SMOL, chat_template=template(source))
    assert row["total"] == reference_length(SMOL, record, chat_template=source)


def test_a_template_cannot_call_the_methods_of_an_array(rows, template, tmp_path):
    source = "{% if array is defined %}{{ array.tofile(OUT) }}{% endif %}."
    source = source.replace("OUT", repr(str(tmp_path / "out")))
    records = [chat("Hi", "Ho", chat_template_kwargs={"array": np.arange(3)}), chat("Ha", "Ho")]
    refused, _ = rows(records, model=SMOL, chat_template=template(source))
    assert "tofile" in refused["error"]
    assert not (tmp_path / "out").exists()


def test_a_mask_is_this_releases_or_a_notice_says_that_it_may_not_be(template):
    source = "{{ messages[0].content }}{% generation %}{{ messages[1].content }}{% endgeneration %}|"
    record = chat("Hi", "Ho \U0002a6a5")
    real = auto_tokenizer(SMOL).apply_chat_template(
        record["messages"], chat_template=source, return_dict=True, return_assistant_tokens_mask=True
    )
    report = tokstat.analyze([record], model=SMOL, chat_template=template(source))
    noticed = any("generation tags" in notice for notice in report["notices"])
    assert noticed == (report["trainable_tokens"]["sum"] != sum(real["assistant_masks"]))


@pytest.mark.parametrize(("release", "noticed"), [("4.57.1", True), ("5.6.0", True), ("5.27.0.dev0", False)])
def test_a_media_rule_says_that_it_follows_a_newer_release(tmp_path, release, noticed):
    (tmp_path / "preprocessor_config.json").write_text('{"processor_class": "Qwen2VLProcessor"}')
    plan = plan_media(
        CounterSettings(),
        model=None,
        folder=str(tmp_path),
        tokenizer_tokens={},
        openai_model=None,
        transformers=release,
    )
    assert any(release in notice for notice in plan.notices) == noticed


def test_a_gguf_file_is_read_or_needs_a_newer_release(tmp_path):
    (path := tmp_path / "a.gguf").write_bytes(b"version https://")
    has_converter = find_spec("transformers.integrations.gguf") is not None
    with pytest.raises(tokstat.TokstatError, match="not a readable" if has_converter else "needs a newer"):
        resolve(None, str(path))


def test_a_class_that_this_release_lacks(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "FutureTokenizer"}))
    with pytest.raises(tokstat.TokstatError, match=f"newer transformers than {transformers.__version__}"):
        resolve(None, str(tmp_path))


def test_another_release_does_not_use_this_ones_cache(tmp_path, monkeypatch):
    for name, text in tiny_model().items():
        (tmp_path / name).write_text(text)
    first, installed = resolve(None, str(tmp_path)), cache.versions
    monkeypatch.setattr(cache, "versions", lambda *names: installed(*names) | {"transformers": "9.0"})
    monkeypatch.setattr(
        "tokstat.backends.release.chat_behavior", lambda: {"drops_nulls": not first.drops_nulls}
    )
    second = resolve(None, str(tmp_path))
    assert second.cache_key != first.cache_key
    assert second.drops_nulls != first.drops_nulls
