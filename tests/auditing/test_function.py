"""`tokstat.audit` of real trainers, against what a hook on the model's `forward` sees in a real epoch."""

import os
import random
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

import tokstat
from comparisons.assets import unpacked
from tests.auditing.support import flat, needs_trainers, read_json, saved_rows, variables
from tests.support import ROOT, read_jsonl

needs_trainers()

import torch  # noqa: E402

from comparisons.audit.tiny import make_tokenizer  # noqa: E402
from tests.auditing import trainers  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.mark.parametrize("version", ["1.20.0", "0.24.0"])
def test_trl_gets_the_rows_that_the_audit_saw(version):
    program = [sys.executable, ROOT / "tests/auditing/trainers.py", "padded", "packed", "dpo"]
    subprocess.run(program, env={**os.environ, **variables(unpacked("trl", version))}, check=True)
    for name in ("padded", "packed"):
        real, report = read_json(f"{name}.real.json"), read_json(f"{name}.json")
        rows, figures = flat(real["passes"]), report["trainer"]
        assert real["trl"] == figures["version"] == version
        assert saved_rows(f"{name}.jsonl") == rows and len(rows) == 7
        assert figures["kept"] == sum(len(ids) for ids, _ in rows)
        assert figures["kept_trainable"] == sum(label != -100 for _, labels in rows for label in labels)
        assert (figures["steps"], report["audit"]["batches"]) == (real["steps"], len(real["passes"]))
        assert figures["cut"] == sum(2 not in ids[-2:] for ids, _ in rows)
        assert bool(figures["cut"]) == (name == "padded")

    # `forward` gets the chosen sides, and then the rejected. The loss, not the model, gets their mask.
    real, pairs = read_json("dpo.real.json"), read_jsonl("dpo.jsonl")
    for side, half in (("chosen", 0), ("rejected", 1)):
        seen = [ids for one in real["passes"] for ids, _ in one[half * len(one) // 2 :][: len(one) // 2]]
        assert [pair[f"{side}_input_ids"] for pair in pairs] == seen and len(seen) == 5
        for ids, pair in zip(seen, pairs, strict=True):
            reply = len(ids) - ids[::-1].index(1) + 2  # After <|im_start|>, assistant and a newline.
            assert pair[f"{side}_labels"] == [-100] * reply + ids[reply:]
    assert read_json("dpo.json")["trainer"]["steps"] == real["steps"]


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("most", [None, 3])
def test_training_after_an_audit_is_as_without_one(tokenizer, most):
    untouched = trainers.plain(tokenizer, noise=0.3)
    expected = trainers.train(untouched)

    trainer = trainers.plain(tokenizer, noise=0.3)
    before, attributes = random_states(), dict(vars(trainer))
    state = trainer.accelerator.gradient_state
    loaders = [*state.dataloader_references]
    report = tokstat.audit(trainer, max_samples=most)
    assert report["total_samples"] == (most or 8) and "The audit " in report._repr_html_()
    assert random_states() == before and vars(trainer) == attributes
    assert not trainer.accelerator._dataloaders and state.dataloader_references == loaders
    assert trainers.train(trainer) == expected
    assert report["trainer"]["steps"] == trainer.state.global_step
    assert all(map(torch.equal, trainer.model.parameters(), untouched.model.parameters()))


def test_a_loader_keeps_its_order_and_gives_its_tokenizer(tokenizer):
    def loader():
        trainer, own = trainers.plain(tokenizer), torch.Generator().manual_seed(3)
        return torch.utils.data.DataLoader(
            trainer.train_dataset, 3, shuffle=True, collate_fn=trainer.data_collator, generator=own
        )

    audited = loader()
    report = tokstat.audit(audited)
    batches = [*audited]
    assert [one["input_ids"].tolist() for one in batches] == [one["input_ids"].tolist() for one in loader()]
    assert report["audit"]["padding"] == sum(int((one["attention_mask"] == 0).sum()) for one in batches)
    assert (report["trainer"]["steps"], report["tokenizer_type"]) == (3, "transformers")


@pytest.mark.parametrize("as_loader", [False, True])
def test_a_collator_that_edits_its_rows_gets_copies(tokenizer, as_loader):
    def collate(rows):
        for row in rows:
            row["input_ids"].append(2)
            row["extra"][0].add_(1)
        return {"input_ids": [row.pop("input_ids") for row in rows]}

    trainer = trainers.plain(tokenizer, arguments={"remove_unused_columns": False})
    rows = [{"input_ids": [5, 6], "extra": (torch.zeros(1),)} for _ in range(2)]
    trainer.train_dataset, trainer.data_collator = rows, collate
    loader = torch.utils.data.DataLoader(rows, 2, collate_fn=collate)
    assert tokstat.audit(loader if as_loader else trainer, model=tokenizer)["trainer"]["kept"] == 6
    assert rows == [{"input_ids": [5, 6], "extra": (torch.zeros(1),)}] * 2 and loader.collate_fn is collate


def test_a_stored_iterator_is_refused_unread_or_named(tokenizer):
    trainer = trainers.plain(tokenizer, arguments={"max_steps": 1})
    rows = trainer.train_dataset

    class Stored(torch.utils.data.IterableDataset):
        def __init__(self):
            self.rows = iter(rows)

        def __iter__(self):
            return self.rows

    class Wrapped(Stored):
        def __iter__(self):
            yield from self.rows

    trainer.train_dataset = Stored()
    with pytest.raises(tokstat.TokstatError, match="the same iterator each time"):
        tokstat.audit(trainer, model=tokenizer)
    assert [*trainer.train_dataset] == rows
    trainer.train_dataset = Wrapped()
    assert "Wrapped.rows is an iterator" in " ".join(tokstat.audit(trainer, model=tokenizer)["notices"])


def test_an_endless_stream_stops_at_max_steps(tokenizer):
    trainer = trainers.plain(tokenizer, arguments={"max_steps": 3})
    rows = trainer.train_dataset

    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (rows[at % len(rows)] for at in count())

    trainer.train_dataset = Endless()
    report = tokstat.audit(trainer, save="rows.jsonl")
    assert saved_rows("rows.jsonl") == flat(trainers.train(trainer))
    assert (report["total_samples"], report["trainer"]["steps"]) == (12, 3)


def test_the_tokenizer_of_the_models_name_comes_before_the_option(tokenizer, tmp_path):
    trainer = trainers.plain(tokenizer)
    collate = trainer.data_collator
    trainer.data_collator = lambda rows: collate(rows)
    assert tokstat.audit(trainer, model=tokenizer)["audit"]["rows"]
    tokenizer.save_pretrained(tmp_path / "model")
    trainer.model.config._name_or_path = str(tmp_path / "model")
    report = tokstat.audit(trainer, model="gpt-4o")
    assert report["model_name"] == str(tmp_path / "model") and "--model had no effect" in report["notices"][0]


@pytest.mark.parametrize(
    ("module", "name", "arguments", "generates"),
    [
        ("trl.trainer", "GRPOTrainer", {}, True),
        ("trl.trainer", "DistillationTrainer", {}, True),
        ("trl.experimental", "GOLDTrainer", {}, True),
        ("trl.experimental", "GKDTrainer", {"lmbda": 0.5}, True),
        ("trl.experimental", "GKDTrainer", {"lmbda": 0, "seq_kd": True}, True),
        ("trl.experimental", "GKDTrainer", {"lmbda": 0}, False),
        ("__main__", "DistillationTrainer", {}, False),
    ],
)
def test_a_trainer_that_generates_is_refused(tokenizer, module, name, arguments, generates):
    trainer = trainers.plain(tokenizer, type(name, (trainers.Trainer,), {"__module__": module}))
    vars(trainer.args).update(arguments)
    if not generates:
        assert tokstat.audit(trainer)["audit"]["batches"] == 4
        return
    trainer.get_train_dataloader = None  # Making it may start to generate.
    with pytest.raises(tokstat.TokstatError, match="generates the text"):
        tokstat.audit(trainer)


def test_a_square_mask_and_a_dataset_without_an_end():
    sees = torch.block_diag(torch.ones(2, 2), torch.ones(3, 3), torch.zeros(1, 1)).tril()

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, at):
            return {"input_ids": torch.arange(5, 11), "attention_mask": (1 - sees[None, None]) * -1e9}

    tokstat.audit(Rows(), save="rows.jsonl")
    assert [ids for ids, _ in saved_rows("rows.jsonl")] == [[5, 6], [7, 8, 9]]
