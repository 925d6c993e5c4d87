"""`mix`."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal, DecimalException
from itertools import islice
from typing import IO, Any

from tokstat.api.analyze import make_report
from tokstat.api.convert import for_run
from tokstat.api.outputs import Outputs, files_read, is_file, load_rules, media_folder, record_targets
from tokstat.api.public import public
from tokstat.errors import TokstatError
from tokstat.gates.records import RecordRules, caveats
from tokstat.gates.sieve import Sieve
from tokstat.measure.counter import open_counter
from tokstat.measure.measurement import Measurement
from tokstat.report.completeness import require_answer, require_complete
from tokstat.report.schema import ReportData
from tokstat.run.analysis import Pass
from tokstat.run.inputs import NamedData, memory_inputs
from tokstat.run.reading import Reading
from tokstat.run.runner import Run, read_options
from tokstat.run.selection import find_named
from tokstat.settings.transform import MixSettings
from tokstat.sources import Input, Selection, identity, open_writer
from tokstat.sources.frames import is_frame
from tokstat.text import excerpt, plural, public_name
from tokstat.transform.convert import ShapeConverter
from tokstat.transform.law import lacks_prompt
from tokstat.transform.mix import MixWorker, are_alike
from tokstat.transform.mixer import UNITS, Mixer
from tokstat.transform.repairs import REPAIRS

Sources = Mapping[Any, Any] | Iterable[str | tuple[Any, float | str]]
_TOLERANCE = 0.01
_FIRST_RECORDS = 200
"""As many of each source tell whether the sources have one shape."""


@public(MixSettings)
def mix(data: Sources, settings: MixSettings) -> dict[str, Any]:
    """Draw a shuffled mixture into `output`, and return what `tokstat mix --json` prints.

    >>> import tokstat
    >>> shares = {"sample_data/chat.jsonl": 0.8, "sample_data/agent.jsonl": "20%"}
    >>> done = tokstat.mix(shares, model="gpt-4o", budget=10, by="samples", output="mixed.jsonl")
    >>> [source["samples"] for source in done["sources"]]
    [8, 2]

    `data` gives each path its share, as a dict or as a list of `PATH=SHARE`. A data frame or a list of
    records is a source too: `[(frame, 0.8), ("b.jsonl", 0.2)]`, or with a name, `{"web": (frame, 1)}`.
    The options are the command's flags, with underscores. After a `TokstatError`, as for a source that is
    too small, nothing is written.
    """
    return mix_records(data, settings)[0]


def mix_records(data: Sources, settings: MixSettings) -> tuple[dict[str, Any], ReportData]:
    """The summary, and the report of all the sources."""
    (shares, in_memory), budget = _shares(data), settings.size
    target, rules = record_targets(settings.output)[0], RecordRules(settings, dedupe=settings.dedupe)
    selections, sieve = _selections(shares, in_memory, settings), Sieve(rules)
    with ExitStack() as stack:
        run, converter = _open_run(selections, in_memory, settings, target)
        stack.enter_context(run)
        run.leave_unpadded()
        rules.require_judgeable(run.recipe)
        names = _sources_of_inputs(selections, run)
        files = stack.enter_context(Outputs(files_read(run), records=[target]))
        loadable = load_rules(run, target, "mix")
        writer = stack.enter_context(
            open_writer(
                target, run.inputs, run.options, new_records=True, loadable=loadable, opener=files.open
            )
        )
        folder = os.path.dirname(os.path.realpath(target)) if is_file(target) else None
        mixer = Mixer(shares, budget, settings, sieve.select, stack.enter_context(_temporary_file(folder)))
        worker = MixWorker(names, mixer.labels, media_folder(run, target), converter)
        report = make_report(run, files, Pass(mixer.observe, worker))
        require_answer(report)
        require_complete(report)  # Part of a source is no fair sample of it.
        mixer.require_enough(report["notices"])
        writer.write_records(mixer.draw(settings.progress))
    parts = mixer.summary()
    notes = [*report["notices"], *caveats(report, rules), *_notes(parts, settings.by), *writer.notes]
    notes += [f"Repaired in converting: {title}." for key, title in REPAIRS.items() if key in mixer.repairs]
    notes += [
        f"To give its values one type, the column {excerpt(name)!r} was changed in {plural(n, 'record')}."
        for name, n in writer.repaired.items()
    ]
    summary = {
        "budget": budget,
        "by": settings.by,
        "seed": settings.seed,
        "read": report["records"]["read"],
        **{key: sum(part[key] for part in parts) for key in ("samples", "tokens", "trainable")},
        "sources": parts,
        "exact": report["exact"],
        "converted": converter is not None,
        "unwritable": mixer.unwritable,
        "output": target,
        "reasons": [*sieve.reasons(report), *mixer.reasons],
        "notes": notes,
    }
    return summary, report


def _open_run(
    selections: Mapping[str, list[Selection]], in_memory: dict[str, Any], settings: MixSettings, target: str
) -> tuple[Run, ShapeConverter | None]:
    """With a converter, unless the sources have one shape and the trainer reads it."""
    data = NamedData([name for name in selections if name not in in_memory], in_memory)
    firsts = [_first_records(own, in_memory, settings) for own in selections.values()]
    if are_alike(firsts) and (all(firsts) or len(firsts) == 1):
        run = Run(data, settings)
        counter = open_counter(run.recipe)
        measured = [counter.measure_batch(records, None) for records in firsts if records]
        if all(2 * _misread(one) <= len(one.samples) for one in measured):
            return run, None
    converter = ShapeConverter(None, settings.format, dict(settings.fields))
    written = [converter.first_record(records[0], keeps_strings=False) for records in firsts if records]
    # A prompt must stay apart from its completion, and one source with media makes a dataset with media.
    first: dict[str, Any] = next(
        (one for one in written if "completion" in one), written[0] if written else {}
    )
    first = first | {key: [] for one in written for key in ("images", "videos", "audios") if key in one}
    run = Run(data, settings, lambda _: first)
    return run, for_run(converter, run, target)


def _misread(measured: Measurement) -> int:
    """The records that the trainer refuses as they are stored, or of which it misses a turn."""
    lost = {
        at for at, found in measured.findings.items() if any(one.code == "dropped_content" for one in found)
    }
    refused = (at for at, error in measured.errors.items() if error.code != "invalid_record")
    empty = (at for at, sample in enumerate(measured.samples) if sample and lacks_prompt(sample))
    return len(lost.union(refused, empty))


def _first_records(
    selections: list[Selection], in_memory: dict[str, Any], settings: MixSettings
) -> list[Any]:
    """None of a pipe, which can be read only once."""
    inputs = [source for one in selections for source in one.inputs]
    if any(source.kind == "pipe" and source.name not in in_memory for source in inputs):
        return []
    with closing(Reading([(selections, None)], read_options(settings)).records()) as records:
        values = [record.value for record in islice(records, _FIRST_RECORDS)]
    return [value for value in values if isinstance(value, dict | list)]


def _shares(data: Any) -> tuple[dict[str, float], dict[str, Any]]:
    """Each source's share, scaled so that three of 33% add up to 1. With the sources that are in memory."""
    if isinstance(data, Mapping):
        sources = [(key, *one) if _is_pair(one) else (None, key, one) for key, one in data.items()]
    else:
        items = (
            [*data]
            if isinstance(data, Iterable) and not (isinstance(data, str) or is_frame(data))
            else [data]
        )
        items = [one.rpartition("=")[::2] if isinstance(one, str) and "=" in one else one for one in items]
        sources = [(None, *one) if _is_pair(one) else (None, one, "") for one in items]
    shares, in_memory = dict[str, Decimal](), dict[str, Any]()
    for number, (name, source, given) in enumerate(sources, 1):
        if is_frame(source) or isinstance(source, list):
            name = f"<records {number}>" if name is None else str(name)
            # A stream of batches can be read only once.
            in_memory[name] = source.read_all() if hasattr(source, "read_next_batch") else source
        elif name is None and isinstance(source, str | os.PathLike):
            name = os.fspath(source)
        else:
            raise TokstatError(
                "mix takes paths with shares, as in {'a.jsonl': 0.3}, or frames, as in [(frame, 0.3)], "
                f"not {excerpt(repr(source))}."
            )
        if name in shares:
            raise TokstatError(f"{name} is named twice. Give it once, with the sum of its shares.")
        shares[name] = _share(name, str(given).strip())
    if abs((whole := sum(shares.values(), Decimal())) - 1) > Decimal(str(_TOLERANCE)):
        raise TokstatError(f"the shares add up to {float(whole):.1%}. Make them add up to 1, or to 100%.")
    return {name: float(share / whole) for name, share in shares.items()}, in_memory


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _share(name: str, text: str) -> Decimal:
    try:
        share = Decimal(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        if 0 < share <= 1:
            return share
    except DecimalException:
        pass
    # A URL without a share was split at the `=` of its last parameter, whose value may be a signature.
    is_public = text and public_name(f"{name}={text}").endswith(f"={text}")
    given = f", not {excerpt(text)!r}" if is_public else ""
    name = public_name(name)
    raise TokstatError(f"{name} needs a share above 0 and up to 1, as in {name}=0.3 or {name}=30%{given}.")


def _selections(
    shares: Iterable[str], in_memory: Mapping[str, Any], settings: MixSettings
) -> dict[str, list[Selection]]:
    options = read_options(settings)
    return {
        name: [Selection(memory_inputs({name: in_memory[name]}))]
        if name in in_memory
        else find_named([name], settings, options, [])
        for name in shares
    }


def _sources_of_inputs(selections: Mapping[str, list[Selection]], run: Run) -> list[str]:
    def key(file: Input) -> object:
        return (file.name,) if file.name in run.in_memory else identity(file.location)

    sources: dict[object, str] = {}
    for name, own in selections.items():
        for file in (file for one in own for file in one.inputs):
            if (other := sources.setdefault(key(file), name)) != name:
                raise TokstatError(f"{file.name} is in both {other} and {name}. Give each file one share.")
    return [sources[key(file)] for file in run.inputs]


@contextmanager
def _temporary_file(folder: str | None) -> Iterator[IO[bytes]]:
    """Beside the output, where there must be room for as much again."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        except OSError as error:
            raise TokstatError(
                f"cannot write a temporary file: {error.strerror}. Choose another output."
            ) from error
        yield file


def _notes(parts: list[dict[str, Any]], by: str) -> list[str]:
    return [
        f"{part['source']} gave {part['achieved']:,} of {part['wanted']:,} {UNITS[by]}s, since no further "
        "record was short enough. A larger --budget comes closer."
        for part in parts
        if part["achieved"] < part["wanted"] * (1 - _TOLERANCE)
    ]
