"""`audit`, of live objects and of a command."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from tokstat.api.agreement import compare_with_config
from tokstat.api.outputs import Outputs
from tokstat.api.public import public
from tokstat.auditing import recipe
from tokstat.auditing.command import run_command
from tokstat.auditing.counting import Counting
from tokstat.auditing.epoch import Epoch
from tokstat.auditing.live import read_live
from tokstat.auditing.probe import Description
from tokstat.auditing.sequences import Unbatcher
from tokstat.auditing.unchanged import unchanged
from tokstat.errors import RecordError, TokstatError
from tokstat.findings import KINDS
from tokstat.gates.records import RecordRules
from tokstat.measure.counter import open_counter
from tokstat.report.build.report import build
from tokstat.report.completeness import require_records
from tokstat.report.model import Report
from tokstat.report.schema import DecodedRow, ReportData
from tokstat.settings.commands import AuditSettings, RuleSettings
from tokstat.trainers.setup import Recipe

EpochOpener = Callable[[Path], AbstractContextManager[tuple[Description, Iterable[Any]]]]
_FIRST_ROWS, _MOST_ROWS = 2, 4
_LONGEST_STRETCH = 240
"""In characters. The middle of a longer one is left out."""


@public(AuditSettings)
def audit(data: Any, settings: AuditSettings) -> Report:
    """Report on one epoch of a `Trainer`, a `DataLoader`, a dataset, or any iterable of batches or rows.

    >>> import tokstat
    >>> batch = {"input_ids": [[5, 6, 2], [7, 2, 0]], "attention_mask": [[1, 1, 1], [1, 1, 0]]}
    >>> report = tokstat.audit([batch], model="HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> report["trainer"]["kept"], report["audit"]["padding"], report["audit"]["failed"]
    (5, 1, [])

    Nothing is trained, and the trainer and the random state are left as they were. A finding raises
    nothing: `report["audit"]["failed"]` has the codes for which `tokstat audit` would exit with 1.
    """
    with unchanged(data):
        import_module("rich.style")  # It draws a random number on import, which a notebook would do later.
        return _audit(partial(read_live, data), settings)


def audit_command(command: Sequence[str], settings: AuditSettings) -> Report:
    if not command:
        raise TokstatError("name the training command after --, as in `tokstat audit -- python train.py`.")
    return _audit(partial(run_command, command), settings, command)


def _audit(open_source: EpochOpener, given: AuditSettings, command: Sequence[str] = ()) -> Report:
    settings = RuleSettings.taken_from(given)
    rules = RecordRules(settings, blocking=True)
    if unseen := rules.forbidden.intersection(KINDS).difference(recipe.FINDINGS):
        raise TokstatError(
            f"--fail-on {min(unseen)} could never fail, since an audit sees only ids and labels. Use "
            f"`tokstat check` on the data for that. An audit can find: {', '.join(recipe.FINDINGS)}."
        )
    if given.save and Path(given.save).suffix != ".jsonl":
        raise TokstatError(f"--save writes JSON lines, so name a .jsonl file, not {given.save}.")
    named = [word.rpartition("=")[2] for word in command]
    with Outputs(named, given.output, given.save) as files, TemporaryDirectory(prefix="tokstat") as name:
        folder = Path(name).resolve()
        with ExitStack() as stack:
            with open_source(folder) as (description, batches):
                model = recipe.find_model(description, settings)
                pad, bos, stops = recipe.pad_bos_and_stops(model)
                unbatcher = Unbatcher(description, pad, bos)
                epoch = Epoch(folder / "epoch.arrows", stops, description.get("placeholders", {}))
                counting = stack.enter_context(Counting(description, model, epoch, unbatcher, settings))
                batches = _with_progress(batches, description, settings)
                with closing(epoch.read(batches, unbatcher, settings.max_samples)) as chunks:
                    counting.follow(chunks)
            analysis, own = counting.finish()
        analysis.summary.sums["trainer:0:cut"] = analysis.summary.sums["finding:trainer_cuts"]
        analysis.about["provenance"].pop("arguments", None)  # No command can read these batches again.
        data = build(analysis)
        require_records(data)
        failed = _failed(data, rules.choices(), epoch)
        data["audit"] = {
            "batches": epoch.batches,
            "padding": epoch.padding,
            "placeholders": dict(+epoch.placeholders),
            "rows": [*_decoded_rows(data, failed, epoch, own)],
            "failed": failed,
            "config": compare_with_config(command, data, description) if epoch.is_whole else None,
        }
        files.save_report(data)
        if given.save:
            with files.open(given.save) as file:
                epoch.save(file)
    return Report(data)


def _failed(data: ReportData, choices: dict[str, bool | None], epoch: Epoch) -> list[str]:
    """As in `check`, a cut fails unless it is ignored. Here it must also be plain that something is lost."""
    codes = [one["code"] for one in data["findings"]]
    if choices["trainer_cuts"] is None and ("end_of_turn_cut" in codes or not epoch.may_be_blocks):
        choices = choices | {"trainer_cuts": True}
    return [code for code in codes if choices.get(code)]


def _with_progress(batches: Iterable[Any], description: Description, settings: RuleSettings) -> Iterable[Any]:
    if not settings.progress:
        return batches
    total = (description.get("batches") or 0) * description.get("local_processes", 1)
    return tqdm(batches, "Reading", total or None, leave=False, unit=" batches", delay=0.3)


def _decoded_rows(data: ReportData, failed: list[str], epoch: Epoch, own: Recipe) -> Iterator[DecodedRow]:
    """The first rows, and the first with each finding that fails the audit."""
    if not own.model.tokenizer.vocabulary_size:
        return
    lines = [*range(1, min(epoch.records, _FIRST_ROWS) + 1)]
    lines += [one["examples"][0]["line"] for one in data["findings"] if one["code"] in failed]
    counter = open_counter(own)
    for line in sorted([*dict.fromkeys(lines)][:_MOST_ROWS]):
        record = epoch.record(line - 1)
        for side in (None,) if "input_ids" in record else ("chosen", "rejected"):
            try:
                tokens = counter.inspect(record, side)["tokens"]
            except RecordError:  # It is among the findings.
                break
            yield {
                "line": line,
                "side": side,
                "stretches": [
                    {"text": _shortened("".join(token["text"] for token in run)), "trained": trained}
                    for trained, run in groupby(tokens, lambda token: token["trainable"])
                ],
            }


def _shortened(text: str) -> str:
    half = _LONGEST_STRETCH // 2
    return text if len(text) <= _LONGEST_STRETCH else f"{text[:half]} … {text[-half:]}"
