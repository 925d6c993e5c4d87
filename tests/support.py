"""Paths and helpers that tests share."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
SAMPLES = ROOT / "sample_data"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def build_assets():
    return Path(os.environ["TOKSTAT_TEST_ASSETS"])
