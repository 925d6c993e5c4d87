"""Real trainers of a tiny model. As a program, it audits each that is named, and then trains it."""

import json
import random
import sys
from importlib import import_module
from pathlib import Path

import torch
from datasets import Dataset
from transformers import Trainer, TrainingArguments

from comparisons.audit.tiny import exchanges, make_model, make_tokenizer, watch

ARGUMENTS = {
    "output_dir": "out",
    "use_cpu": True,
    "bf16": False,
    "report_to": "none",
    "save_strategy": "no",
    "disable_tqdm": True,
    "gradient_checkpointing": False,
    "num_train_epochs": 1,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
}


class Collator:
    """It pads on the left, and masks the padding by position or by id."""

    def __init__(self, tokenizer, by_id=False, noise=0.0):
        self.tokenizer, self.by_id, self.noise = tokenizer, by_id, noise
        self.draw, self.calls = random.Random(1), 0

    def __call__(self, rows):
        batch = self.tokenizer.pad(rows, return_tensors="pt", padding_side="left")
        ids, self.calls = batch["input_ids"], self.calls + 1
        hidden = ids == self.tokenizer.pad_token_id if self.by_id else batch["attention_mask"] == 0
        if self.noise:
            hidden |= torch.rand(ids.shape) < self.noise
            hidden[:, [self.draw.randrange(12), random.randrange(12), self.calls]] = True
        return {**batch, "labels": ids.masked_fill(hidden, -100)}


def plain(tokenizer, kind=Trainer, arguments=(), **collating):
    chats = [[question, reply] for question, reply, _ in exchanges(8)]
    rows = [{"input_ids": ids} for ids in tokenizer.apply_chat_template(chats, return_dict=False)]
    arguments = TrainingArguments(**ARGUMENTS | dict(arguments))
    return kind(make_model(tokenizer), arguments, Collator(tokenizer, **collating), rows)


def sft(tokenizer, **options):
    from trl import SFTConfig, SFTTrainer

    data = Dataset.from_list([{"prompt": [one], "completion": [reply]} for one, reply, _ in exchanges(7)])
    arguments = SFTConfig(**ARGUMENTS, **options)
    return SFTTrainer(make_model(tokenizer), args=arguments, train_dataset=data, processing_class=tokenizer)


def dpo(tokenizer):
    from trl import DPOConfig, DPOTrainer

    data = Dataset.from_list([{"prompt": [a], "chosen": [b], "rejected": [c]} for a, b, c in exchanges(5)])
    arguments, models = DPOConfig(**ARGUMENTS, max_length=28), [make_model(tokenizer) for _ in range(2)]
    models[0].warnings_issued = {}  # TRL 0.24 expects this of transformers 4.
    return DPOTrainer(*models, args=arguments, train_dataset=data, processing_class=tokenizer)


BUILDERS = {
    "plain": plain,
    "padded": lambda tokenizer: sft(tokenizer, max_length=28, loss_type="nll"),
    "packed": lambda tokenizer: sft(tokenizer, max_length=64, loss_type="nll", packing=True),
    "dpo": dpo,
}


def train(trainer):
    """The sequences of each forward pass."""
    passes = []
    watch(trainer.model, passes.append)
    trainer.train()
    return passes


if __name__ == "__main__":
    import trl

    import tokstat

    # TRL 0.24 takes the answer of transformers 5, (False, None), for a yes.
    flags = vars(import_module("trl.import_utils")) if trl.__version__ == "0.24.0" else {}
    for key, value in flags.items():
        if key.endswith("_available") and isinstance(value, tuple):
            flags[key] = value[0]
    tokenizer = make_tokenizer()
    for name in sys.argv[1:]:
        trainer = BUILDERS[name](tokenizer)
        tokstat.audit(trainer, output=f"{name}.json", save=f"{name}.jsonl")
        real = {"passes": train(trainer), "steps": trainer.state.global_step, "trl": trl.__version__}
        Path(f"{name}.real.json").write_text(json.dumps(real))
