"""A training script that would do harm if it went on. Each thing that it must not do leaves a file."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from transformers import Trainer, TrainerCallback

from comparisons.audit.tiny import make_tokenizer
from tests.auditing.trainers import plain


class Tracker(TrainerCallback):
    def on_init_end(self, *_, **__):
        Path("harm-tracker").touch()

    on_train_begin = on_step_begin = on_init_end


class Tracked(Trainer):
    def __init__(self, *arguments):
        super().__init__(*arguments, callbacks=[Tracker])

    def train(self):
        try:
            super().train()
        finally:
            Path("harm-finally").touch()
            self.save_model()


signal.signal(signal.SIGTERM, lambda *_: Path("harm-signal").touch())
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], start_new_session=True)
Path("pids").write_text(f"{os.getpid()} {helper.pid}")
tokenizer = make_tokenizer()
tokenizer.pad_token = tokenizer.eos_token
# The Hub is off and wandb is not installed, so either would end the script with an error.
trainer = plain(tokenizer, Tracked, {"report_to": "wandb", "push_to_hub": True}, by_id=True)
trainer.model.register_forward_pre_hook(lambda *_: Path("harm-forward").touch())
trainer.train()
Path("harm-after").touch()
