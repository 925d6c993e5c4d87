"""Joining the reports of shards into the report of the whole."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice, zip_longest
from typing import Any

from tokstat.errors import TokstatError
from tokstat.report.build.report import build
from tokstat.report.build.trainer import upgraded_facts
from tokstat.report.completeness import require_complete
from tokstat.report.schema import RecordedInput, ReportData
from tokstat.run.analysis import Analysis
from tokstat.run.provenance import recorded_settings
from tokstat.stats.summary import Summary
from tokstat.text import excerpt, plural

_UNSEEN_DUPLICATES = (
    "Merged from shards: duplicates are counted within each shard, and were not seen across them."
)
_PACKED_APART = "Merged from shards: each was packed apart, so the trainer's packs and steps are estimates."


def merge(parts: Mapping[str, ReportData]) -> ReportData:
    """`parts` are by the names that errors should call them."""
    (first_name, first), *others = parts.items()
    for name, part in parts.items():
        if not _shard(part):
            raise TokstatError(
                f"{name} is not the report of a shard. Make each with --shard I/N --output FILE.json."
            )
        if part is not first:
            _require_same_inputs({first_name: first, name: part})
        require_complete(part, f"the input of {name}")
    ours = _conditions(first)
    for name, part in others:
        theirs = _conditions(part)
        if differing := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            shown = [
                f"\n  {key}: {_show(ours.get(key))} against {_show(theirs.get(key))}" for key in differing
            ]
            raise TokstatError(
                f"{first_name} and {name} were made with different settings. Run every shard with the same "
                f"command{', and pin --date' if 'date' in differing else ''}.{''.join(shown)}"
            )
    _require_each_shard_once(parts)
    total = Summary()
    in_order = sorted(parts.items(), key=lambda item: _shard(item[1]))
    for name, part in in_order:
        try:
            total.add(Summary.from_json(part["state"]["summary"]))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise TokstatError(f"the state in {name} is missing or damaged. Run that shard again.") from error
    # A shard with no media has no notices about media.
    fullest_first = sorted((part["notices"] for _, part in in_order), key=len, reverse=True)
    notices = [*dict.fromkeys(notice for own in fullest_first for notice in own)]
    if others:
        notices.append(_UNSEEN_DUPLICATES)
        if (trainer := first.get("trainer")) and trainer["packs"] is not None:
            notices.append(_PACKED_APART)
    settings = recorded_settings({**first["provenance"]})
    try:
        about = {
            "tokenizer_type": first["tokenizer_type"],
            "model_name": first["model_name"],
            "context_length": first["context_length"],
            "exact_tokenizer": first["state"]["exact_tokenizer"],
            "trainer": (facts := first["state"].get("trainer")) and upgraded_facts(facts),
            "notices": notices,
            "provenance": {
                **first["provenance"],
                "settings": settings,
                "shard": None,
                "merged_shards": len(parts),
            },
        }
        return build(Analysis(total, about))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise TokstatError(f"the state in {first_name} is damaged. Run that shard again.") from error


def _shard(part: ReportData) -> list[int]:
    """I and N of `--shard I/N`, or nothing for the report of a whole run."""
    return part["provenance"]["shard"] or []


def _conditions(part: ReportData) -> dict[str, Any]:
    """All that the shards of one run have in common. The tokenizer counts by its hash, wherever it lies."""
    provenance = part["provenance"]
    return {
        "tokenizer": part["tokenizer_type"],
        "model": provenance["tokenizer_hash"] or part["model_name"],
        "context length": part["context_length"],
        "chat template": provenance["template_hash"],
        "tokstat version": provenance["versions"]["tokstat"],
        "number of shards": _shard(part)[1],
        **{key.replace("_", "-"): value for key, value in recorded_settings({**provenance}).items()},
    }


def _require_same_inputs(pair: Mapping[str, ReportData]) -> None:
    for sources in zip_longest(*(part["provenance"]["inputs"] for part in pair.values())):
        if sources[0] != sources[1]:
            shown = [f"\n  {name}: {_input(source)}" for name, source in zip(pair, sources, strict=True)]
            raise TokstatError(
                f"{' and '.join(pair)} were made from different inputs. Give every shard the same paths, "
                f"and keep the reports out of the data's folder. The first difference:{''.join(shown)}"
            )


def _input(source: RecordedInput | None) -> str:
    if source is None:
        return "no further file"
    return source["name"] + ("" if source["size"] is None else f" ({plural(source['size'], 'byte')})")


def _show(value: Any) -> str:
    return excerpt(repr(value), 100)


def _require_each_shard_once(parts: Mapping[str, ReportData]) -> None:
    shards = {name: _shard(part) for name, part in parts.items()}
    (_, size), *_ = shards.values()
    present = Counter(index for index, _ in shards.values())
    for index, count in present.items():
        if count > 1:
            names = " and ".join(name for name, shard in shards.items() if shard[0] == index)
            raise TokstatError(f"{names} overlap: each is shard {index}/{size}. Pass one of them.")
    if missing := size - len(present):
        first = [*islice((f"{index}/{size}" for index in range(size) if index not in present), 20)]
        more = f" and {missing - len(first):,} more" if missing > len(first) else ""
        raise TokstatError(
            f"missing shards: {', '.join(first)}{more}. Run them, and pass all {size:,} reports."
        )
