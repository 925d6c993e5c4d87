"""Every figure of a report follows the trainer, and the options that reach the default one reach all."""

import pytest

import tokstat
from tests.report.examples import shown
from tests.support import SAMPLES, SMOL, auto_tokenizer, chat, invoke, write_jsonl
from tests.trainers.generated import records
from tests.trainers.harness import run
from tokstat.report.build.merge import merge

CHATS = records("messages", 120)
PAIRS = [
    {
        "prompt": one["messages"][:-1],
        "chosen": one["messages"][-1:],
        "rejected": chat("", "No.")["messages"][1:],
    }
    for one in CHATS
]
TEXTS = [{"text": " ".join(turn["content"] for turn in one["messages"])} for one in CHATS]
FACTORY, SWIFT = {"template": "smollm2"}, {"template": "chatml"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainer", "option", "arguments", "data"),
    [
        ("trl", "max_length", {}, CHATS),
        ("trl", "max_length", {"packing": True, "packing_strategy": "bfd_split"}, CHATS),
        ("trl", "max_length", {"command": "dpo"}, PAIRS),
        ("trl", "max_length", {}, [{"input_ids": [7] * 120, "labels": [label] * 120} for label in (7, -100)]),
        ("trl", "max_length", {"command": "reward"}, PAIRS),
        ("llama-factory", "cutoff_len", FACTORY | {"mask_history": True}, CHATS),
        ("llama-factory", "cutoff_len", FACTORY | {"packing": True}, CHATS),
        ("llama-factory", "cutoff_len", {"stage": "pt"}, TEXTS),
        ("llama-factory", "cutoff_len", {"stage": "pt", "packing": True}, TEXTS),
        ("axolotl", "sequence_len", {"val_set_size": 0.1}, CHATS),
        (
            "axolotl",
            "sequence_len",
            {"sample_packing": True, "flash_attention": True, "micro_batch_size": 2},
            CHATS,
        ),
        ("ms-swift", "max_length", SWIFT | {"truncation_strategy": "left"}, CHATS),
        ("ms-swift", "max_length", SWIFT | {"command": "grpo", "num_generations": 1}, CHATS),
        ("ms-swift", "max_length", SWIFT | {"packing": True, "packing_length": 400}, CHATS),
    ],
)
def test_a_row_of_limits_is_the_run_with_that_limit(tmp_path, small_shards, trainer, option, arguments, data):
    """A run at a trainer's own limit is what the other tests compare with the real trainer."""
    path, asked = write_jsonl(tmp_path / "data.jsonl", data), 100

    def analyze(limit, **options):
        own = arguments | {option: limit}
        return tokstat.analyze(path, model=SMOL, trainer=trainer, trainer_args=own, workers=1, **options)

    report = analyze(150, max_length=asked, price_per_million=1)
    rows = {row["max_length"]: row for row in report["limits"]}
    assert rows.keys() > {asked, 150}
    for limit, row in rows.items():
        other = analyze(limit, price_per_million=1)
        figures, (own,) = other["trainer"], (one for one in other["limits"] if one["max_length"] == limit)
        losses = ("tokens_lost", "trainable_lost", "samples_untrainable")
        assert [row[key] for key in losses] == [own[key] for key in losses]
        assert [row[key] for key in ("dropped", "cut", "tokens_kept")] == [
            figures[key] for key in ("dropped", "cut", "kept")
        ]
        is_known = figures["packs"] is None or limit in (asked, 150)
        assert (row["packs"], row["training"]["steps"]) == (
            (figures["packs"], figures["steps"]) if is_known else (None, None)
        )
        assert (row["steps"], figures["limit_option"]) == (figures["steps"] if is_known else None, option)
        assert row["training"]["cost"] == (other["training"]["cost"] if is_known else None)


@pytest.mark.parametrize("packing", [False, True])
def test_the_recommendation_is_the_least_setting_that_cuts_nothing(packing):
    def analyze(limit):
        arguments = FACTORY | {"packing": packing, "cutoff_len": limit}
        return tokstat.analyze(
            CHATS[:20], model=SMOL, trainer="llama-factory", trainer_args=arguments, max_length=[1, limit]
        )

    best = analyze(48)["recommended_max_length"]
    enough, short = analyze(best), analyze(best - 1)
    assert enough["trainer"]["max_length"] == best - packing
    for report, limit, cut in ((enough, best, 0), (short, best - 1, 1)):
        (row,) = (row for row in report["limits"] if row["max_length"] == limit)
        assert report["trainer"]["cut"] == row["cut"] == row["samples_over"] == cut
        assert report["files"][0]["limits"][-1] == {"max_length": limit, "samples_over": cut}
        screen = " ".join(shown(report.data).split())
        assert f"At its limit of {limit:,}," in screen and f"{best:,} is the smallest max length" in screen


@pytest.mark.parametrize(
    ("trainer", "option", "arguments", "parts_some"),
    [
        ("llama-factory", "cutoff_len", {}, True),
        ("ms-swift", "max_length", {"truncation_strategy": "right"}, False),  # It spares the image's tokens.
    ],
)
def test_a_cut_inside_media_follows_the_trainer(qwen3, trainer, option, arguments, parts_some):
    record = chat("<image>What is it?", "A chart.") | {"images": [str(SAMPLES / "media" / "chart.png")]}
    pad = auto_tokenizer(qwen3).convert_tokens_to_ids("<|image_pad|>")

    def at(limit, **options):
        own = arguments | {"template": "qwen2_vl", option: limit}
        return run(
            paths=[record], model=qwen3, trainer=trainer, options=options | {"processor": "qwen2_vl"}, **own
        )

    limits = [2, 40, 420, 1000]
    pads = [at(limit).records[0][0].ids.count(pad) for limit in limits]
    rows = at(40, max_length=limits).report["limits"]
    found = [row["samples_cut_in_media"] for row in rows if row["max_length"] in limits]
    assert found == [int(0 < kept < pads[-1]) for kept in pads] and any(found) == parts_some


def test_a_limit_at_which_the_trainer_stops_elsewhere_has_no_figures():
    records = [
        {"input_ids": [5] * size, "labels": [5] * size, "attention_mask": [1] * size} for size in (20, 40, 90)
    ]
    arguments = {"sequence_len": 50, "excess_length_strategy": "raise"}
    report = tokstat.analyze(
        records, model=SMOL, trainer="axolotl", trainer_args=arguments, max_length=[30, 60, 100]
    )
    rows = {row["max_length"]: (row["dropped"], row["tokens_kept"]) for row in report["limits"]}
    assert [rows[limit] for limit in (30, 50, 60, 100)] == [(None, None), (0, 60), (0, 60), (None, None)]
    assert "A row of dashes cannot be known" in shown(report.data)


@pytest.mark.parametrize(
    ("trainer", "arguments"),
    [
        ("trl", {"test_split_size": 0.1}),
        ("trl", {"max_steps": 2}),
        ("ms-swift", SWIFT | {"lazy_tokenize": True, "max_length": 100}),
    ],
)
def test_a_cost_that_depends_on_a_draw_is_said_to_be_unknown(tmp_path, trainer, arguments):
    path = write_jsonl(tmp_path / "data.jsonl", CHATS)
    report = tokstat.analyze(path, model=SMOL, trainer=trainer, trainer_args=arguments, price_per_million=1)
    assert report["training"]["cost"] is None and "The cost is not known" in shown(report.data)


@pytest.mark.parametrize("arguments", [{}, {"packing": True}, {"test_split_size": 7}])
def test_the_limits_of_shards_add_up(tmp_path, arguments):
    path = write_jsonl(tmp_path / "data.jsonl", CHATS)
    options = {"model": SMOL, "trainer": "trl", "trainer_args": arguments | {"max_length": 150}}
    options |= {"max_length": 100, "price_per_million": 1}
    shards = [tokstat.analyze(path, shard=f"{at}/2", **options) for at in range(2)]
    whole, merged = (
        tokstat.analyze(path, **options),
        merge({f"{at}": one.data for at, one in enumerate(shards)}),
    )
    for at, row in enumerate(whole["limits"]):
        if row["packs"]:  # Each shard is packed apart.
            own = (
                one for shard in shards for one in shard["limits"] if one["max_length"] == row["max_length"]
            )
            assert merged["limits"][at]["packs"] == sum(one["packs"] for one in own)
        else:
            assert merged["limits"][at] == row


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_default_trainer_loses_what_its_cut_takes(side):
    report = tokstat.analyze(CHATS, model=SMOL, max_length=70, truncate=side)
    outcome = tokstat.TokenCounter(SMOL, truncate=side).measure_batch(CHATS, None).outcome
    (row,) = (row for row in report["limits"] if row["max_length"] == 70)
    lost = outcome.trained.counts.sum() - outcome.at(70).kept_trained.sum()
    assert (row["tokens_kept"], row["trainable_lost"]) == (outcome.at(70).kept.sum(), lost) and lost


def test_one_number_of_packs(shared, qwen3, monkeypatch):
    monkeypatch.chdir(shared / "reference" / "trainers" / "axolotl")
    report = tokstat.analyze(trainer_config="chat_sample_packing.yaml", model=qwen3)
    assert report["trainer"]["packs"] == 16
    assert {row["max_length"]: row["packs"] for row in report["limits"] if row["packs"]} == {1024: 16}


def test_openai_bills_every_epoch(tmp_path, encodings):
    # By the cookbook's rule, 3 for each of two messages, 1 for each role, 3 for the reply and 129 words.
    data = write_jsonl(
        tmp_path / "data.jsonl", [chat("a" + " a" * 63, f"{at}" + " a" * 64) for at in range(10)]
    )
    options = ["-m", "gpt-4o-mini", "--trainer", "openai", "--trainer-arg", "n_epochs=3"]
    screen = invoke("analyze", data, *options, "--price-per-million", 1000).stdout
    assert "1,400" in screen and "4.20" in screen and "1.40" not in screen


def test_the_tokens_of_all_epochs_are_not_called_trained():
    screen = shown(tokstat.analyze(CHATS, model=SMOL, trainer="trl", max_length=100, epochs=2).data)
    assert "epochs" in screen.partition("at other limits")[2]
    assert "trained" not in screen.partition("at other limits")[2].partition("Findings")[0]


def test_epochs_and_batch_size_win_over_the_config():
    arguments = {"num_train_epochs": 5, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 3}
    report = tokstat.analyze(
        CHATS, model=SMOL, trainer="trl", trainer_args=arguments, epochs=2, batch_size=50
    )
    assert report["trainer"]["steps"] == report["training"]["steps"] == 6


@pytest.mark.parametrize(
    ("trainer", "arguments", "option"),
    [
        ("axolotl", {"sample_packing": True, "sequence_len": 256}, "micro_batch_size"),
        ("trl", {"command": "grpo", "gradient_accumulation_steps": 2}, "per_device_train_batch_size"),
    ],
)
def test_a_batch_size_counts_packs_and_answers_as_the_configs_does(trainer, arguments, option):
    data = CHATS if trainer == "axolotl" else [{"prompt": one["prompt"]} for one in PAIRS]

    def figures(size, **options):
        own = arguments | {option: size}
        return tokstat.analyze(data, model=SMOL, trainer=trainer, trainer_args=own, **options)["trainer"]

    configured = figures(8)
    assert figures(4, batch_size=configured["batch_size"])["steps"] == configured["steps"]


def test_a_fraction_of_epochs_is_a_decimal_without_a_trainer():
    report = tokstat.analyze(CHATS[:50], model=SMOL, epochs=1.1, batch_size=1)
    assert report["training"]["steps"] == 55


@pytest.mark.parametrize(
    ("trainer", "template", "written"),
    [
        ("ms-swift", "llama3_2", "02 Jan 2020"),
        ("ms-swift", "mistral_2501", "2020-01-02"),
        ("llama-factory", "llama3", "02 Jan 2020"),
    ],
)
def test_a_prompt_format_writes_the_date_that_was_given(with_bos, trainer, template, written):
    options = {
        "model": with_bos,
        "trainer": trainer,
        "trainer_args": {"template": template},
        "date": "2020-01-02",
    }
    record = chat("Hi", "Hello") | ({"tools": '[{"name": "sun"}]'} if trainer == "llama-factory" else {})
    assert written in tokstat.TokenCounter(**options).inspect(record)["text"]
    assert tokstat.analyze([record], **options)["provenance"]["settings"]["date"] == "2020-01-02"


@pytest.mark.parametrize(("trainer", "arguments"), [("llama-factory", FACTORY), ("ms-swift", SWIFT)])
def test_think_tags_label_reasoning_in_a_prompt_format(trainer, arguments):
    counter = tokstat.TokenCounter(SMOL, trainer=trainer, trainer_args=arguments, think_tags="[A],[B]")
    counter.measure(chat("Hi", "No reasoning, so the order of roles is cached."))
    row = counter.measure(chat("Hi", "[A]Let me see[B] Hello"))
    assert row["reasoning"] == len(auto_tokenizer(SMOL).encode("Let me see"))
