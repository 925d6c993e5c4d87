"""tokstat against a real processor, on distinct photo-sized JPEGs. Needs the `hf` extra.

    python benchmarks/media.py [--records 2000] [--real-records 100] [--model MODEL]

Both sides run on one core. The real processor takes the first `--real-records` records, and each of its
lengths must equal tokstat's. Both times leave out loading.
"""

import argparse
import json
import os
import random
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw

SIZES = [(4032, 3024), (3024, 4032), (1920, 1080), (2048, 1365), (1600, 1200), (1280, 960), (1024, 768)]


def messages(index: int, path: Path) -> list[dict]:
    question = [{"type": "image", "path": str(path)}, {"type": "text", "text": f"Describe photo {index}."}]
    answer = [{"type": "text", "text": "Coloured discs lie on a soft, grainy background."}]
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def generate(folder: Path, count: int) -> list[list[dict]]:
    """Each file is its own picture, with a size of its own near a camera's."""
    rng = random.Random(0)
    grain = Image.merge("RGB", [Image.effect_noise((128, 128), 40) for _ in "RGB"])
    backdrop = grain.resize((4032, 4032), Image.Resampling.BICUBIC)
    conversations = []
    for index in range(count):
        width, height = (side - rng.randrange(side // 10) for side in rng.choice(SIZES))
        picture = backdrop.crop((0, 0, width, height))
        for _ in range(5):
            centre = rng.randrange(width), rng.randrange(height)
            ImageDraw.Draw(picture).circle(centre, rng.randrange(40, 300), tuple(rng.randbytes(3)))
        exif = picture.getexif()
        exif[0x0112] = rng.choice([1, 1, 1, 6])
        picture.save(path := folder / f"{index}.jpg", exif=exif)
        conversations.append(messages(index, path))
    return conversations


def time_tokstat(data: Path, model: str) -> tuple[float, list[int]]:
    import tokstat

    rows = data.with_name("rows.jsonl")
    tokstat.analyze(str(data), model=model, max_samples=1, workers=1)  # Fills the tokenizer's cache.
    start = time.perf_counter()
    tokstat.analyze(str(data), model=model, workers=1, per_sample=str(rows))
    seconds = time.perf_counter() - start
    return seconds, [json.loads(line)["total"] for line in rows.read_text().splitlines()]


def time_real(conversations: list[list[dict]], model: str) -> tuple[float, list[int]]:
    from transformers import AutoProcessor

    apply = AutoProcessor.from_pretrained(model).apply_chat_template
    apply(conversations[0], tokenize=True)
    start = time.perf_counter()
    lengths = [len(apply(conversation, tokenize=True)[0]) for conversation in conversations]
    return time.perf_counter() - start, lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=2000)
    parser.add_argument("--real-records", type=int, default=100)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        conversations = generate(folder, args.records)
        megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        data = folder / "photos.jsonl"
        data.write_text("".join(json.dumps({"messages": each}) + "\n" for each in conversations))
        our_seconds, ours = time_tokstat(data, args.model)
        real_seconds, real = time_real(conversations[: args.real_records], args.model)
    if None in ours or len(ours) != args.records or ours[: len(real)] != real:
        raise SystemExit("The lengths differ, so the times mean nothing.")
    our_ms, real_ms = 1000 * our_seconds / len(ours), 1000 * real_seconds / len(real)
    print(f"{args.model}, {len(ours):,} JPEGs, {megabytes:,.0f} MB")
    print(f"tokstat         {our_ms:8.3f} ms per record, over {len(ours):,}")
    print(f"real processor  {real_ms:8.3f} ms per record, over the first {len(real):,}, with equal lengths")
    print(f"ratio           {real_ms / our_ms:8.0f}x")


if __name__ == "__main__":
    main()
