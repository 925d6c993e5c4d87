"""Each of LLaMA-Factory's formats, against what the real trainer made of generated records.

`python -m scripts.ask_trainer llama-factory` writes the formats, and records the trainer's results.
"""

import json
import re

import pytest

from comparisons.trainers import llama_factory_formats as quick
from comparisons.trainers.outcomes import compact, load, outcome
from tests.support import ROOT
from tokstat.render.prompts.llama_factory import FORMATS, TOOL_FORMATS

RECORDED = load(quick.NAME)


@pytest.mark.slow
def test_every_format_gives_what_the_trainer_gave(tmp_path):
    about = json.loads(quick.ABOUT.read_bytes())
    quick.write_stand_ins(tmp_path, about["tokens"])
    cases = {case.name: case for case in quick.cases(about, RECORDED["seed"], RECORDED["records"])}
    differences = []
    for name in _claims():
        case, recorded = cases[name], RECORDED["cases"][name]
        counted = quick.count(tmp_path, case, RECORDED["date"])
        assert counted["estimate"] == ("estimate" in recorded), name
        if not counted["estimate"] and compact(outcome(counted, case.config)) != recorded:
            differences.append(f"{name}: {quick.explain(tmp_path, case, recorded, counted)}")
    if differences:
        pytest.fail("\n".join(differences[:10]), pytrace=False)


def _claims():
    """The names of the cases for all that the package claims to count."""
    for name, prompt in FORMATS.items():
        yield from (f"{name}/chat-{kind}" for kind in ("whole", "cut", "dpo"))
        yield from [f"{name}/tools"] * ("tools" not in prompt.uncounted)
        yield from (f"{name}/{family}/{kind}" for family in prompt.processors for kind in prompt.media)
    yield from (f"tool_format/{name}" for name in TOOL_FORMATS)


def test_the_manual_lists_every_format():
    table = (ROOT / "docs" / "llama-factory.md").read_text("utf-8").partition("| `template` |")[2]
    assert sorted(re.findall("`(.+?)`", table.partition("\n\n")[0])) == sorted(FORMATS)
