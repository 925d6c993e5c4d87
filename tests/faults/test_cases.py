"""Reported faults, what is sound, and what a report says about either."""

import json

import pytest

import tokstat
from tests.support import SHARED, SMOL, auto_tokenizer, chat, invoke, read_jsonl, write_jsonl
from tokstat.findings import KINDS

FOLDER = SHARED / "faults"
CASES = read_jsonl(FOLDER / "expected.jsonl") if FOLDER.is_dir() else []
IDS = [11, 12, 13, 14, 2]  # The last is SmolLM2's EOS.
ASKED = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def counter():
    return tokstat.TokenCounter(SMOL)


def findings(report):
    return {one["code"]: one for one in report["findings"]}


@pytest.mark.parametrize("case", CASES, ids=lambda one: one["file"])
def test_a_reported_fault_is_named(qwen3, monkeypatch, case):
    monkeypatch.chdir(FOLDER)
    arguments = [case["file"], *(qwen3 if one == "qwen3" else one for one in case["args"])]
    report, code = json.loads(invoke("analyze", *arguments, "--json").stdout), case.get("code")
    if "recommended_max_length" in case:
        assert report["recommended_max_length"] == case["recommended_max_length"]
    assert code in findings(report) if code else not report["findings"]
    fails = bool(code) and (KINDS[code].blocking or KINDS[code].severity == "error")
    assert invoke("check", *arguments).exit_code == fails


@pytest.mark.parametrize(
    "record",
    [
        chat("Why?"),
        {"prompt": [*chat("Why?", "Frost.", "And?")["messages"]]},
        {"prompt": ASKED + "Because"},
        {"text": ASKED},
        {"text": ASKED + "Frost."},
        {"text": "A reply opens with <|im_start|>assistant and a newline."},
        {"text": "[1] A footnote."},
        {"query": "frost", "positive": "Plant in autumn."},
        {"input_ids": IDS[:-1]},
        {"input_ids": IDS[:-1], "labels": [-100, *IDS[1:-1]]},
        {"input_ids": IDS, "labels": [-100, 77, -100, 78, -100]},
        {"input_ids": [*IDS, 2, 2], "labels": [-100, -100, *IDS[2:], -100, -100]},
        {"prompt": chat("Why?")["messages"], "extra_info": {"answer": "It is the frost, of course. " * 9}},
    ],
)
def test_what_is_normal_for_its_kind_is_no_fault(counter, record):
    codes = {*counter.measure(record)["findings"]}
    assert codes <= {"no_assistant_turn", "already_rendered", "loss_on_prompt"}


@pytest.mark.parametrize(
    "record",
    [
        {"input_ids": IDS, "weights": [0.0, 0.0, 1.0, 0.5, 1.0]},
        {"input_ids": IDS, "labels": [-1, -1, *IDS[2:]]},
        {"input_ids": [*IDS, 2], "labels": [-100, -100, *IDS[2:], -100], "attention_mask": [1] * 4 + [0] * 2},
        {
            "prompt_ids": [2, *IDS[:2]],
            "prompt_mask": [0, 1, 1],
            "completion_ids": [*IDS[2:], 2, 2, 2],
            "completion_mask": [1, 1, 1, 0, 0, 0],
        },
        {"input_ids": IDS, "token_mask": [0, 0, 1, 1, 1]},
        {"input_ids": IDS, "response_mask": [0, 0, 1, 1, 1]},
        {"input_ids": IDS, "response_mask": [1, 1, 1], "weights": 0.5},
        {"tokens": IDS, "mask": [True, True, False, False, False]},
        {"tokens": IDS, "labels": [-100, *IDS[2:], -100]},
        {"prompt_ids": IDS[:2], "completion_ids": IDS[2:]},
        {"prompt_ids": IDS[:2], "chosen_ids": IDS[2:], "rejected_ids": [2], "chosen": "a", "rejected": "b"},
        {"prompt_input_ids": IDS[:2], "chosen_input_ids": IDS[2:], "rejected_input_ids": [2]},
        {
            "chosen_input_ids": [*IDS, 0],
            "chosen_attention_mask": [1] * 5 + [0],
            "chosen_labels": [-100, -100, *IDS[2:], -100],
            "rejected_input_ids": [11, 12, 2],
            "rejected_labels": [-100, -100, 2],
        },
    ],
)
def test_the_masks_that_trainers_save_are_read(counter, record):
    view = counter.inspect(record)
    assert [(token["id"], token["trainable"]) for token in view["tokens"]] == [
        (token, at >= 2) for at, token in enumerate(IDS)
    ]
    assert view["findings"] == []


def test_a_packed_row_has_the_turns_of_all_its_records(counter):
    one = auto_tokenizer(SMOL)(ASKED + "Frost.<|im_end|>\n")["input_ids"]
    alone = counter.measure({"input_ids": one})
    packed = counter.measure({"input_ids": one * 3, "seq_lengths": [len(one)] * 3})
    assert (packed["user"], packed["assistant"]) == (3 * alone["user"], 3 * alone["assistant"]) != (0, 0)


def test_a_row_that_fills_a_limit_is_cut(counter):
    ids = auto_tokenizer(SMOL)(ASKED + "frost " * 1100)["input_ids"]

    def row(length, padding=0):
        labels = [-100] * 20 + ids[20:length] + [-100] * padding
        return {"input_ids": ids[:length] + [0] * padding, "labels": labels}

    for length in (128, 300, 448, 1023):
        assert counter.measure(row(length))["findings"] == ["end_of_turn_cut"]
    for record in (row(127), row(50), row(77), row(100, 28)):
        assert counter.measure(record)["findings"] == ["never_stops"]
    limited = tokstat.TokenCounter(SMOL, trainer="trl", trainer_args={"max_length": 77})
    assert limited.measure(row(77))["findings"] == ["end_of_turn_cut"]


def test_a_label_that_is_no_id_is_an_error(counter):
    assert "too large" in counter.measure({"input_ids": IDS, "labels": [10**30] * 5})["error"]
    row = tokstat.TokenCounter(SMOL, trainer="trl").measure({"input_ids": IDS, "labels": [-1, *IDS[1:]]})
    assert row["findings"] == ["trainer_stops"]


def test_the_ids_of_a_completion_do_not_hide_a_prompt_that_is_text(counter):
    record = {"prompt": "Why?", "completion": "Frost."}
    assert counter.measure(record | {"completion_ids": IDS})["total"] == counter.count(record)


def test_padding_with_the_eos_is_padding(qwen3):
    ids = IDS + [auto_tokenizer(qwen3).eos_token_id] * 4
    assert tokstat.TokenCounter(qwen3).measure({"input_ids": ids, "labels": ids})["findings"] == [
        "padding_trained"
    ]


@pytest.mark.parametrize(
    ("code", "model"),
    [("format_differs", SMOL), ("never_stops", None), ("unknown_id", None), ("foreign_markers", None)],
)
def test_a_gate_that_could_never_fail_is_refused(code, model):
    with pytest.raises(tokstat.TokstatError, match="could never fail"):
        tokstat.check([chat("Why?", "Frost.")], model=model, fail_on=[code])


def test_expand_shows_the_records_that_repeat_another(tmp_path):
    path = write_jsonl(tmp_path / "d.jsonl", [{}, {}, *(chat(text, "So.") for text in "abab")])
    for place, lines in ((path, [5, 6]), (f"{path}:4-5", [5])):
        views = json.loads(invoke("expand", place, "-m", SMOL, "--finding", "duplicate", "--json").stdout)
        assert [view["line"] for view in views] == lines


def test_rendered_strings_are_not_templated_again(counter):
    tokenizer, completion = auto_tokenizer(SMOL), "Frost.<|im_end|>"
    row = counter.measure({"prompt": ASKED, "completion": completion})
    whole, prompt = (len(tokenizer(text)["input_ids"]) for text in (ASKED + completion, ASKED))
    assert (row["total"], row["prompt"], row["trainable"]) == (whole, prompt, whole - prompt)
    assert row["findings"] == ["already_rendered"]
    assert counter.measure(chat(ASKED, completion))["findings"] == ["special_token", "double_eos"]


def test_a_cue_that_opens_reasoning_needs_replies_that_have_some(qwen3, assets):
    template = assets / "templates" / "qwen3_thinking_2507.jinja"
    counter = tokstat.TokenCounter(qwen3, chat_template=template)
    tokenizer, source = auto_tokenizer(qwen3), template.read_text("utf-8")
    differs = []
    for reply in ("Frost.", "<think>\nCold.\n</think>\n\nFrost."):
        messages = chat("Why?", reply)["messages"]
        prompt, whole = (
            tokenizer.apply_chat_template(
                turns, chat_template=source, add_generation_prompt=cue, return_dict=False
            )
            for turns, cue in ((messages[:1], True), (messages, False))
        )
        differs.append(whole[: len(prompt)] != prompt)
        assert ("prompt_not_prefix" in counter.measure({"messages": messages})["findings"]) == differs[-1]
    assert differs == [True, False]


def test_a_format_differs_only_in_the_records_that_it_changes(qwen3):
    system = {"messages": [{"role": "system", "content": "Be brief."}, *chat("Why?", "Frost.")["messages"]]}
    for template, expected in (("qwen", [True, False]), ("qwen3", [False, False])):
        counter = tokstat.TokenCounter(qwen3, trainer="llama-factory", trainer_args={"template": template})
        rows = map(counter.measure, (chat("Why?", "Frost."), system))
        assert ["format_differs" in row["findings"] for row in rows] == expected


def test_the_formats_that_would_agree_are_named(qwen3):
    def differences(template):
        counter = tokstat.TokenCounter(qwen3, trainer="llama-factory", trainer_args={"template": template})
        found = counter.inspect(chat("Why?", "Frost."))["findings"]
        return [one["message"] for one in found if one["code"] == "format_differs"]

    (message,) = differences("qwen")
    named = message.partition("its prompt is that of ")[2].split(" or ")
    assert "qwen3" in named and not any(map(differences, named))


@pytest.mark.parametrize(("setting", "is_fault"), [("turn", False), ("last", False), ("none", True)])
def test_one_trained_end_teaches_the_model_to_stop(setting, is_fault):
    options = {"type": "chat_template", "train_on_eos": setting}
    row = tokstat.TokenCounter(SMOL, trainer="axolotl", trainer_args=options).measure(chat(*"abcd"))
    assert row["findings"] == ["end_of_turn_untrained"] * is_fault


def test_advice_follows_the_cause(tmp_path):
    path = write_jsonl(tmp_path / "d.jsonl", [{"input_ids": IDS, "labels": [-100] * 5}])
    found = findings(tokstat.analyze(path, model=SMOL, trainer="trl"))
    assert [*found] == ["nothing_trained", "trainer_drops"]
    assert all(one["remedy"]["action"] == "repair" and "-100" in one["advice"] for one in found.values())
    write_jsonl(path, [{"input_ids": IDS, "labels": [-100] * 3 + IDS[3:]}])
    found = findings(tokstat.analyze(path, model=SMOL, trainer="trl", trainer_args={"max_length": 2}))
    assert found["trainer_drops"]["advice"] == "Raise max_length."


def test_a_fault_of_every_record_comes_first_and_is_not_filtered(tmp_path):
    records = [{"input_ids": [at, *IDS], "labels": [-100] * 6} for at in range(20, 29)]
    shown = invoke("analyze", write_jsonl(tmp_path / "d.jsonl", records), "-m", SMOL, "--full").stdout
    assert shown.index("Nothing to train, in every record") < shown.index("keeps every")
    assert "tokstat filter" not in shown


def test_a_limit_for_prompts_includes_the_cue():
    prompts = [chat("frost " * words)["messages"] for words in (3, 9, 27)]
    needed = [
        len(auto_tokenizer(SMOL).apply_chat_template(one, add_generation_prompt=True, return_dict=False))
        for one in prompts
    ]
    limit = needed[1] - 1
    report = tokstat.analyze([{"prompt": one} for one in prompts], model=SMOL, max_length=limit)
    row = next(row for row in report["limits"] if row["max_length"] == limit)
    assert report["recommended_max_length"] == needed[2]
    assert (row["samples_over"], row["tokens_lost"]) == (2, sum(needed[1:]) - 2 * limit)


def test_expand_shows_several_records_with_their_masks(tmp_path):
    path = write_jsonl(tmp_path / "d.jsonl", [chat("a", "One."), {}, chat("c", ""), chat("d", "Four.")])
    shown = invoke("expand", f"{path}:2-4", "-m", SMOL).stdout
    assert "no known shape" in shown and "[[Four.<|im_end|>" in shown and "One." not in shown
    for place, lines in ((path, [3]), (f"{path}:1-2", [])):
        views = json.loads(invoke("expand", place, "-m", SMOL, "--finding", "empty_content", "--json").stdout)
        assert [view["line"] for view in views] == lines
    for arguments in ([f"{path}:4-2"], [f"{path}:9-12"], [path, "--finding", "never_stop"]):
        assert invoke("expand", *arguments, "-m", SMOL).exit_code == 2
