"""What a length limit or a thinking budget costs. Any limit can be judged after the pass."""

from typing import Any

from tokstat.stats.histogram import Histogram
from tokstat.stats.packing import count_packs, expected_longest
from tokstat.stats.summary import Summary

_SMALLEST_POWER = 4


def powers_of_two(lengths: Histogram) -> list[int]:
    """From the last that cuts about half of the samples to the first that cuts none."""
    if not lengths.count:
        return []
    low = max(int(lengths.percentile(50)).bit_length() - 1, _SMALLEST_POWER)
    high = max((int(lengths.values[-1]) - 1).bit_length(), low)
    return [1 << power for power in range(low, high + 1)]


def keeps_whole(lengths: Histogram, percent: int) -> int | None:
    """The smallest limit that cuts at most the other `100 - percent` percent of the samples."""
    return lengths.ranked(-(-lengths.count * percent // 100) - 1) if lengths.count else None


def judge_limit(summary: Summary, limit: int, batch_size: int | None) -> dict[str, Any]:
    of = summary.histograms
    sequences = of["sequence"]
    kept = sequences.sum - sequences.excess(limit)
    packs = count_packs(sequences, limit)
    row = {
        "max_length": limit,
        "samples_over": of["length"].above(limit),
        "tokens_lost": sequences.excess(limit),
        "trainable_lost": of["trainable_end"].excess(limit) - of["trainable_start"].excess(limit),
        "samples_untrainable": of["first_trainable"].above(limit - 1),
        "samples_cut_in_media": of["media_end"].above(limit) - of["media_start"].above(limit - 1),
        "pairs_identical": of["pair_common"].above(limit - 1),
        "drop_tokens_lost": of["sample_tokens"].above(limit),
        "drop_trainable_lost": of["sample_trainable"].above(limit),
        "tokens_kept": kept,
        "packs": packs,
        "pack_fill": kept / (packs * limit) if kept else 0.0,
        "padded_fill": kept / (sequences.count * limit) if kept else 0.0,
    }
    if batch_size:
        row["batch_fill"] = (
            kept / sequences.count / expected_longest(sequences, limit, batch_size) if kept else 0.0
        )
    return row


def judge_budget(summary: Summary, budget: int) -> dict[str, Any]:
    of = summary.histograms

    def cuts(kind: str) -> dict[str, int]:
        turns = of[f"{kind}_turn"]
        return {
            "turns_cut": turns.above(budget),
            "samples_cut": of[f"{kind}_sample"].above(budget),
            "tokens_saved": turns.excess(budget),
        }

    after = of[f"budget:{budget}"].describe()
    return {"thinking_budget": budget, **cuts("rendered"), "stored": cuts("stored"), "total_tokens": after}
