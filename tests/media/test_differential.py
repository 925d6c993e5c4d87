"""Our rules against the real processors, on seeded random settings and sizes.

The settings reach tokstat only through the files that the real processor saves.
"""

import os
import random

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("torch")

import torch

from tests.media import real
from tests.media.files import expander, plan, spliced
from tokstat.conversation import MediaRef
from tokstat.media import MediaError

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("TOKSTAT_TEST_ROUNDS", "4"))
SAMPLES = 12
PAN_AND_SCAN = {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 40, "pan_and_scan_max_num_crops": 5}


def random_refs(rng, kinds):
    def side(most):
        return rng.choice([rng.randint(4, most), rng.randint(4, most // 8), 14 * rng.randint(1, most // 14)])

    kind = rng.choice(kinds)
    if kind == "audio":
        lengths = (rng.choice([rng.randint(500, 90_000), 160 * rng.randint(4, 500) + 1]) for _ in "ab")
        return [MediaRef(kind, samples=length, sample_rate=16_000) for length in lengths]
    if kind == "video":
        frames, fps = rng.choice([rng.randint(1, 12), rng.randint(1, 130)]), rng.choice([1, 7.5, 24, 29.97])
        return [MediaRef(kind, width=side(112), height=side(112), frames=frames, fps=fps)]
    return [MediaRef(kind, width=side(700), height=side(700)) for _ in range(rng.choice([1, 1, 2]))]


def run_real(processor, text, refs, settings):
    first = refs[0]
    if first.kind == "image":
        media = {"images": [[Image.new("RGB", (ref.width, ref.height)) for ref in refs]]}
    elif first.kind == "audio":
        media = {"audio": [np.zeros(ref.samples, np.float32) for ref in refs], "sampling_rate": 16_000}
    else:
        timing = {"total_num_frames": first.frames, "fps": first.fps, "duration": first.frames / first.fps}
        media = {
            "videos": [torch.zeros((first.frames, 3, first.height, first.width), dtype=torch.uint8)],
            "video_metadata": [timing | {"frames_indices": list(range(first.frames))}],
        }
        if type(processor).__name__ == "SmolVLMProcessor":
            media["do_sample_frames"] = True  # As its `apply_chat_template` passes.
    return processor(text=[text], **media, **settings)


@pytest.mark.parametrize("family", real.FAMILIES)
def test_rule_gives_the_real_ids(family, tmp_path):
    rng, compared = random.Random(family), 0
    for turn in range(ROUNDS):
        processor = real.build(family, rng.choice)
        processor.save_pretrained(folder := tmp_path / str(turn))
        settings = PAN_AND_SCAN if family == "gemma3" and turn % 3 else {}
        planned = plan(None, settings, folder=folder)
        assert planned.name == family
        ours = expander(None, settings, folder=folder)
        start = processor.tokenizer.bos_token or "Look: "
        for _ in range(SAMPLES):
            refs = random_refs(rng, list(planned.processor.settings))
            text = start + " and ".join(ours.placeholder(ref.kind) for ref in refs) + "\nWell?"
            case = (planned.describe(), refs)
            try:
                theirs = run_real(processor, text, refs, settings)
            except (IndexError, ZeroDivisionError):
                assert "processor_crash" in dict(ours.expand(text, refs, None).notes), case
                continue
            except ValueError:
                with pytest.raises(MediaError):
                    ours.expand(text, refs, None)
                continue
            expanded = ours.expand(text, refs, None)
            ids = processor.tokenizer.encode(spliced(text, expanded))
            assert ids == np.asarray(theirs["input_ids"])[0].tolist(), case
            assert "processor_crash" not in dict(expanded.notes), case
            for name, value in expanded.outputs.items():
                assert np.allclose(value, theirs[name]), case
            compared += 1
    assert compared > 0.75 * ROUNDS * SAMPLES
