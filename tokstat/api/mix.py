"""`mix`."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from decimal import Decimal, InvalidOperation
from typing import IO, Any

from tokstat.api.analyze import make_report
from tokstat.api.outputs import files_read, open_outputs, record_targets
from tokstat.api.public import public
from tokstat.errors import TokstatError
from tokstat.gates.records import RecordRules, caveats
from tokstat.gates.sieve import Sieve
from tokstat.report.completeness import require_complete
from tokstat.report.model import Report
from tokstat.run.analysis import Pass
from tokstat.run.runner import Run, read_options
from tokstat.run.selection import find_named
from tokstat.settings.transform import MixSettings
from tokstat.sources import identity, open_writer
from tokstat.text import excerpt
from tokstat.transform.mixer import UNITS, Mixer
from tokstat.transform.rewrite import Rewriter

Sources = Mapping[Any, float | str] | Iterable[str]
_TOLERANCE = 0.01


@public(MixSettings)
def mix(data: Sources, settings: MixSettings) -> dict[str, Any]:
    """Draw a shuffled mixture into `output`, and return what `tokstat mix --json` prints.

    >>> import tokstat
    >>> shares = {"sample_data/chat.jsonl": 0.8, "sample_data/agent.jsonl": "20%"}
    >>> done = tokstat.mix(shares, model="gpt-4o", budget=10, by="samples", output="mixed.jsonl")
    >>> [source["samples"] for source in done["sources"]]
    [8, 2]

    `data` gives each path its share, as a dict or as a list of `PATH=SHARE`. The options are the command's
    flags, with underscores. After a `TokstatError`, as for a source that is too small, nothing is written.
    """
    return mix_records(data, settings)[0]


def mix_records(data: Sources, settings: MixSettings) -> tuple[dict[str, Any], Report]:
    """The summary, and the report of all the sources."""
    shares, budget, (target, _) = _shares(data), settings.size, record_targets(settings.output)
    rules = RecordRules(settings, dedupe=settings.dedupe)
    sources, sieve = _sources_of_files(shares, settings), Sieve(rules)
    is_file = target != "-" and (os.path.isfile(target) or not os.path.exists(target))
    folder = os.path.dirname(os.path.realpath(target)) if is_file else os.getcwd()
    with ExitStack() as stack:
        run = stack.enter_context(Run([*shares], settings))
        rules.require_judgeable(run.recipe)
        names = {source.location: sources[identity(source.location)] for source in run.inputs}
        files = stack.enter_context(open_outputs([], files_read(run), [target]))
        writer = stack.enter_context(
            open_writer(target, run.inputs, run.options, new_records=True, opener=files.open)
        )
        spool = stack.enter_context(_temporary_file(folder if is_file else None))
        mixer = Mixer(shares, names, budget, settings, sieve.select, spool)
        root = None if settings.media_root is None else os.path.abspath(settings.media_root)
        # A trainer has its own idea of where relative paths start.
        start = None if run.recipe.facts else folder
        told = (None, {}) if run.recipe.facts else (settings.format, dict(settings.fields))
        rewriter = Rewriter([names[source.location] for source in run.inputs], root, start, *told)
        report = make_report(run, files, Pass(mixer.observe, rewriter))
        require_complete(report.data)  # Part of a source is no fair sample of it.
        mixer.require_enough()
        writer.write_records(mixer.draw(settings.progress))
    figures, parts = report.to_dict(), mixer.summary()
    summary = {
        "budget": budget,
        "by": settings.by,
        "seed": settings.seed,
        "read": figures["records"]["read"],
        **{key: sum(part[key] for part in parts) for key in ("samples", "tokens", "trainable")},
        "sources": parts,
        "exact": figures["exact"],
        "output": target,
        "reasons": [*sieve.reasons(figures), *mixer.reasons],
        "notes": [*figures["notices"], *caveats(figures, rules), *_notes(parts, settings.by), *writer.notes],
    }
    return summary, report


def _shares(data: Any) -> dict[str, float]:
    """Each path's share, scaled so that three of 33% add up to 1."""
    if isinstance(data, Mapping):
        pairs = [*data.items()]
    else:
        items = [*data] if isinstance(data, Iterable) and not isinstance(data, str) else [data]
        pairs = [
            item.rpartition("=")[::2] if isinstance(item, str) and "=" in item else (item, "")
            for item in items
        ]
    shares: dict[str, Decimal] = {}
    for path, given in pairs:
        if not isinstance(path, str | os.PathLike):
            raise TokstatError(
                f"mix takes paths with shares, as in {{'a.jsonl': 0.3}}, not {excerpt(repr(path))}."
            )
        if (name := os.fspath(path)) in shares:
            raise TokstatError(f"{name} is named twice. Give it once, with the sum of its shares.")
        shares[name] = _share(name, str(given).strip())
    if abs((whole := sum(shares.values(), Decimal())) - 1) > Decimal(str(_TOLERANCE)):
        raise TokstatError(f"the shares add up to {float(whole):.1%}. Make them add up to 1, or to 100%.")
    return {name: float(share / whole) for name, share in shares.items()}


def _share(name: str, text: str) -> Decimal:
    try:
        share = Decimal(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        if 0 < share <= 1:
            return share
    except (InvalidOperation, OverflowError):
        pass
    given = f", not {excerpt(text)!r}" if text else ""
    raise TokstatError(f"{name} needs a share above 0 and up to 1, as in {name}=0.3 or {name}=30%{given}.")


def _sources_of_files(shares: Iterable[str], settings: MixSettings) -> dict[object, str]:
    sources: dict[object, str] = {}
    for name in shares:
        selections = find_named([name], settings, read_options(settings), [])
        for file in (file for one in selections for file in one.inputs):
            if (other := sources.setdefault(identity(file.location), name)) != name:
                raise TokstatError(f"{file.name} is in both {other} and {name}. Give each file one share.")
    return sources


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
