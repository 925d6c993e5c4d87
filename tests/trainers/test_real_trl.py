"""Ids, labels, packs and steps against TRL's own trainers, on generated data and settings."""

import copy
import random
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pyarrow.json
import pyarrow.parquet
import pytest

from tests.support import auto_tokenizer, chat, write_jsonl
from tests.trainers.generated import records
from tests.trainers.harness import run
from tokstat import TokstatError
from tokstat.trainers.config import Config
from tokstat.trainers.trl import TRAINER
from tokstat.trainers.trl.templates import training_template

pytest.importorskip("trl", reason="needs torch and TRL")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")]

CHATS = ("messages", "agent", "chat_completion", "with_arguments")
SHAPES = {
    "sft": (*CHATS, "sharegpt", "document", "completion", "tokenized"),
    "dpo": ("pair", "chat_pair", "implicit_pair", "implicit_chat_pair"),
    "kto": ("labelled",),
    "reward": ("pair", "chat_pair", "implicit_pair", "implicit_chat_pair"),
}


def draw_settings(command, shape, seed):
    draw = random.Random(f"{shape} {seed}")
    settings = {
        "max_length": draw.choice([260, 400] if shape == "agent" else [40, 64, 120]),
        "per_device_train_batch_size": draw.randint(2, 5),
        "gradient_accumulation_steps": draw.randint(1, 3),
        "num_train_epochs": draw.choice([1, 1.5, 3]),
        "dataloader_drop_last": draw.random() < 0.3,
    }
    if command == "reward" and "chat" in shape:  # It drops what the others cut.
        settings["max_length"] = 120
    if command in ("sft", "dpo"):
        settings["truncation_mode"] = draw.choice(["keep_start", "keep_start", "keep_end"])
    if command == "sft":
        settings["assistant_only_loss"] = shape in CHATS and draw.random() < 0.6
        settings["completion_only_loss"] = draw.choice([None, None, False])
    return settings


@cache
def tiny_model(vocabulary, scores=False):
    from transformers import LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    kind = LlamaForSequenceClassification if scores else LlamaForCausalLM
    return kind(LlamaConfig(vocab_size=vocabulary, num_labels=1, **sizes))


def real_trainer(command, model, datasets, settings, folder):
    import trl
    from datasets import disable_caching

    disable_caching()  # Otherwise each step hashes the tokenizer.
    tokenizer = auto_tokenizer(model)
    tokenizer = (
        copy.deepcopy(tokenizer) if settings.keys() & {"eos_token", "chat_template_path"} else tokenizer
    )
    name = "Reward" if command == "reward" else command.upper()
    network = copy.deepcopy(tiny_model(len(tokenizer), command == "reward"))
    extra = {"ref_model": copy.deepcopy(network)} if command in ("dpo", "kto") else {}
    if command in ("grpo", "rloo"):
        extra["reward_funcs"] = lambda completions, **_: [0.0] * len(completions)
    return getattr(trl, f"{name}Trainer")(
        network,
        args=getattr(trl, f"{name}Config")(str(folder), use_cpu=True, bf16=False, report_to=[], **settings),
        train_dataset=trl.get_dataset(trl.DatasetMixtureConfig(copy.deepcopy(datasets)))["train"],
        processing_class=tokenizer,
        **extra,
    )


def both(command, model, datasets, settings, folder):
    real = real_trainer(command, model, datasets, settings, folder)
    ours = run(trainer="trl", model=model, datasets=datasets, command=command, **settings)
    assert ours.estimates == []
    assert ours.steps == real.set_initial_training_values(real.args, real.get_train_dataloader())[-1]
    return real, ours


def dataset(folder, shape, count, seed=0, **options):
    path = write_jsonl(folder / f"{shape}{seed}.jsonl", records(shape, count, seed))
    return {"path": "json", "data_files": str(path), **options}


def real_rows(command, trainer):
    """For each record that it keeps, the ids and labels of its sides."""
    for row in trainer.train_dataset:
        if command == "reward":
            yield [(row[side], [-100] * len(row[side])) for side in ("chosen_ids", "rejected_ids")]
            continue
        batch = trainer.data_collator([row])
        if command == "sft":
            yield [(batch["input_ids"][0].tolist(), batch["labels"][0].tolist())]
            continue
        sides = zip(batch["input_ids"], batch["attention_mask"].bool(), batch["completion_mask"], strict=True)
        yield [
            (ids[real].tolist(), ids.masked_fill(mask == 0, -100)[real].tolist()) for ids, real, mask in sides
        ]


def our_rows(result):
    return [
        [(side.ids, side.labels) for side in sides] for sides in result.records if sides[0].ids is not None
    ]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("command", "shape"), [(key, shape) for key in SHAPES for shape in SHAPES[key]])
def test_ids_and_labels(qwen3, with_bos, tmp_path, command, shape, seed):
    datasets, settings = [dataset(tmp_path, shape, 30, seed)], draw_settings(command, shape, seed)
    real, ours = both(command, (qwen3, with_bos)[seed], datasets, settings, tmp_path)
    order = sorted if command == "kto" else list  # KTO shuffles its rows.
    assert order(our_rows(ours)) == order(real_rows(command, real)) != []


@pytest.mark.parametrize("strategy", ["bfd", "bfd_split", "wrapped"])
def test_packs_of_several_batches(with_bos, tmp_path, strategy):
    settings = {"packing": True, "packing_strategy": strategy, "max_length": 48}
    real, ours = both("sft", with_bos, [dataset(tmp_path, "tokenized", 2100)], settings, tmp_path)
    assert ours.packs == len(real.train_dataset)
    labels = sorted(label for row in real.train_dataset for label in row["labels"])
    assert sorted(label for ((_, own),) in our_rows(ours) for label in own) == labels


def test_slices_fractions_and_another_eos(with_bos, tmp_path):
    datasets = [
        dataset(tmp_path, "document", 43, 1, split="train[10%:-3]+train[:2]", fraction=1),
        dataset(tmp_path, "document", 30, 2, split="train[5:]", fraction=2),
    ]
    real, ours = both("sft", with_bos, datasets, {"eos_token": "<|im_end|>", "max_length": None}, tmp_path)
    assert our_rows(ours) == [*real_rows("sft", real)]


def test_kto_makes_two_rows_of_a_pair(with_bos, tmp_path):
    real, ours = both("kto", with_bos, [dataset(tmp_path, "chat_pair", 20)], {}, tmp_path)
    assert sorted([side] for sides in our_rows(ours) for side in sides) == sorted(real_rows("kto", real))


@pytest.mark.parametrize(
    ("command", "own"), [("grpo", {"num_generations": 4}), ("grpo", {}), ("rloo", {"beta": 0})]
)
def test_prompts_and_steps(with_bos, tmp_path, command, own):
    settings = {"gradient_accumulation_steps": 3, "num_iterations": 2, **own}
    real, ours = both(command, with_bos, [dataset(tmp_path, "only_prompt", 40)], settings, tmp_path)
    ids, *_ = real._tokenize_prompts([*real.train_dataset["prompt"]])
    assert [side.ids for (side,) in ours.records] == ids


def test_a_reward_model_reads_pairs_that_dpo_cannot_divide(with_bos, tmp_path):
    (chosen,), (rejected,) = chat("Hi", "Hello").values(), chat("Why?", "So.").values()
    for name, rows in {
        "chats": [{"chosen": chosen, "rejected": rejected}, {"chosen": chosen, "rejected": chosen}],
        "texts": [{"chosen": "Yes<|eot_id|>", "rejected": "Yes<|eot_id|>"}, {"chosen": "a", "rejected": "b"}],
        "ids": [{"chosen_ids": [5, 6, 7], "rejected_ids": [5, 8]}],
    }.items():
        datasets = [{"path": "json", "data_files": str(write_jsonl(tmp_path / f"{name}.jsonl", rows))}]
        real, ours = both("reward", with_bos, datasets, {}, tmp_path)
        assert our_rows(ours) == [*real_rows("reward", real)]


CHAT, OTHER = chat("Hi", "Hello")["messages"], chat("Hi", "Go away")["messages"]
PAIR = {"chosen": CHAT, "rejected": OTHER}


@pytest.mark.parametrize("stored", ["one file", "two entries", "parquet"])
@pytest.mark.parametrize(
    ("command", "lacking", "having"),
    [
        ("sft", {"messages": CHAT}, {"messages": OTHER, "chat_template_kwargs": {"enable_thinking": False}}),
        ("sft", {"input_ids": [5, 6]}, {"input_ids": [5, 7], "labels": [-100, 7]}),
        ("dpo", PAIR, {"prompt": CHAT[:1], "chosen": CHAT[1:], "rejected": OTHER[1:]}),
        ("reward", PAIR, PAIR | {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_a_column_that_only_other_records_have_stops_the_run(
    with_bos, tmp_path, command, lacking, having, stored
):
    files = [[lacking], [having]] if stored == "two entries" else [[lacking, having]]
    paths = [write_jsonl(tmp_path / f"{at}.jsonl", rows) for at, rows in enumerate(files)]
    datasets = [{"path": "json", "data_files": str(path)} for path in paths]
    if stored == "parquet":
        pyarrow.parquet.write_table(pyarrow.json.read_json(paths[0]), path := tmp_path / "rows.parquet")
        datasets = [{"path": "parquet", "data_files": str(path)}]
    # Where DPO stops depends on the order of a set.
    with pytest.raises((TypeError, AttributeError, ValueError), match=r"NoneType|'endswith'|either `text`"):
        real_trainer(command, with_bos, datasets, {}, tmp_path)
    ours = run(trainer="trl", model=with_bos, datasets=datasets, command=command)
    assert [sides is None for sides in ours.records] == [True, False]
    assert ours.findings["trainer_stops"] == 1


def test_a_completion_without_a_prompt_does_not_turn_the_mask_on(with_bos, tmp_path):
    row = {"input_ids": [5, 6, 7], "completion": "Yes", "completion_mask": [0, 0, 1]}
    datasets = [{"path": "json", "data_files": str(write_jsonl(tmp_path / "ids.jsonl", [row]))}]
    real, ours = both("sft", with_bos, datasets, {}, tmp_path)
    assert our_rows(ours) == [*real_rows("sft", real)]


def test_messages_beside_a_later_text_are_not_read(with_bos, tmp_path):
    rows = [{"text": "Frost."}, {"text": "Thaw.", "messages": CHAT}]
    datasets = [{"path": "json", "data_files": str(write_jsonl(tmp_path / "texts.jsonl", rows))}]
    real, ours = both("sft", with_bos, datasets, {}, tmp_path)
    assert our_rows(ours) == [*real_rows("sft", real)]


RELEASES = [TRAINER.version, *TRAINER.other_versions]


@pytest.mark.parametrize("version", RELEASES)
def test_what_differs_between_releases(install_trl, with_bos, assets, tmp_path, version):
    install_trl(version)
    template = {"chat_template_path": str(assets / "templates" / "llama3_1.jinja")}
    cases = [
        (chat("Hi", "Hello") | {"tools": []}, template),
        ({"text": "<s>It has its BOS"}, {}),
        (chat("Hi", "Hello"), {"padding_free": True, "max_length": None}),
        (chat("Hi", "Hello"), {"assistant_only_loss": True}),
    ]
    for at, (record, settings) in enumerate(cases):
        datasets = [{"path": "json", "data_files": str(write_jsonl(tmp_path / f"{at}.jsonl", [record]))}]
        real, ours = both("sft", with_bos, datasets, settings, tmp_path)
        assert our_rows(ours) == [*real_rows("sft", real)]
        assert ours.report["trainer"]["version"] == version
    settings = {"padding_free": True, "max_length": 9}
    try:
        real = real_trainer("sft", with_bos, datasets, settings, tmp_path)
    except ValueError:
        with pytest.raises(TokstatError, match="padding_free"):
            run(trainer="trl", model=with_bos, datasets=datasets, **settings)
    else:
        assert our_rows(run(trainer="trl", model=with_bos, datasets=datasets, **settings)) == [
            *real_rows("sft", real)
        ]


@pytest.mark.parametrize("version", RELEASES)
def test_each_template_is_swapped_as_trl_swaps_it(install_trl, monkeypatch, version):
    install_trl(version)
    from trl import chat_template_utils as real

    monkeypatch.setattr(real, "supports_tool_calling", lambda _: False)  # Only GRPO cares.
    release = tuple(map(int, version.split(".")[:2]))
    sources = [path.read_text("utf-8") for path in Path(real.__file__).parent.glob("chat_templates/*.jinja")]
    for source in sources + [one.removesuffix("\n") for one in sources]:
        try:
            expected = real.get_training_chat_template(SimpleNamespace(chat_template=source)) or source
        except ValueError:
            with pytest.raises(TokstatError, match="stops TRL"):
                training_template(Config({}, ""), {"default": source}, release)
        else:
            assert training_template(Config({}, ""), {"default": source}, release)[0] == {"default": expected}
