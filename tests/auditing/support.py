import json
import os
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT, read_jsonl

QUIET = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def needs_trainers():
    for name in ("torch", "accelerate", "trl"):
        if not find_spec(name):
            pytest.skip(f"needs {name}", allow_module_level=True)


def variables(*folders):
    return QUIET | {"PYTHONPATH": os.pathsep.join(map(str, [*folders, ROOT]))}


def saved_rows(path):
    return [[row["input_ids"], row["labels"]] for row in read_jsonl(path)]


def flat(passes):
    return [sequence for one in passes for sequence in one]


def read_json(path):
    return json.loads(Path(path).read_text())


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
