"""The sentences about a trainer."""

from typing import Any

from tokstat.report.tables import Data, Table, percent
from tokstat.text import plural

_FIGURES = ("records", "dropped", "cut", "kept", "kept_trainable")


def title(trainer: Data) -> str:
    return f"{trainer['name']} {trainer['version']}, {trainer['stage']}"


def sentences(trainer: Data) -> list[str]:
    """What the run will train on."""
    records, kept, limit = trainer["records"], trainer["kept"], trainer["max_length"]
    dropped, cut = (f"{trainer[key]:,} ({percent(trainer[key], records)})" for key in ("dropped", "cut"))
    lines = [
        f"Of {plural(records, 'record')}, {dropped} dropped and {cut} cut"
        + (f", at a limit of {plural(limit, 'token')}." if limit else ", with no limit."),
        f"{plural(kept, 'token')} kept, {trainer['kept_trainable']:,} of them trained "
        f"({percent(trainer['kept_trainable'], kept)}).",
    ]
    if trainer["held_out"]:
        lines.append(f"{plural(trainer['held_out'], 'row')} held out: in the tokens above, but in no step.")
    if trainer["packs"] is not None:
        lost = trainer["lost_in_packing"]
        lines.append(
            f"{plural(trainer['packs'], 'pack')} of up to {plural(trainer['pack_capacity'], 'token')}"
            + (f"; packing throws {plural(lost, 'token')} away." if lost else ".")
        )
    epochs = f"{trainer['epochs']:g} epoch{'s' * (trainer['epochs'] != 1)}"
    if trainer["steps"] is not None:
        length = "set by max_steps" if trainer["max_steps"] else epochs
        devices = (
            "" if trainer["billed_tokens"] is not None else f" on {plural(trainer['devices'], 'device')}"
        )
        lines.append(
            f"{plural(trainer['steps'], 'optimizer step')}: {length}, "
            f"batch size {trainer['batch_size']:,}{devices}."
        )
    if trainer["billed_tokens"] is not None:
        lines.append(f"{plural(trainer['billed_tokens'], 'billed token')} in {epochs}.")
    return lines


def datasets(trainer: Data) -> Table:
    rows: list[list[Any]] = [
        [one["name"], *(f"{one[figure]:,}" for figure in _FIGURES), percent(one["share"])]
        for one in trainer["datasets"]
    ]
    headers = ["dataset", "records", "dropped", "cut", "tokens kept", "tokens trained", "share"]
    return Table("Datasets", headers, rows, "the share is of the trained tokens", named=True)
