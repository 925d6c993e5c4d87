"""The result of an analysis."""

import copy
import json
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from tokstat.errors import TokstatError, describe
from tokstat.files import atomic_write
from tokstat.report.build import SCHEMA_VERSION

_WRITERS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}


def to_json(data: Any) -> str:
    """Indented, except that a list of integers takes one line. ASCII, so that any stream can carry it."""
    text = json.dumps(data, indent=2)
    return re.sub(r"\[\n[-0-9, \n]+\]", lambda match: f"[{' '.join(match[0][1:-1].split())}]", text) + "\n"


class Report:
    """The figures of a run, as docs/report.md describes them. `report["key"]` reads one."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    def __getitem__(self, key: str) -> Any:
        return self._data[key]

    def __repr__(self) -> str:
        kind = "exact" if self["exact"] else "estimate"
        return f"<Report: {self['total_samples']:,} samples, {self['total_tokens']['sum']:,} tokens, {kind}>"

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON, or as HTML or Markdown if the suffix says so."""
        writer = _WRITERS.get(Path(path).suffix.lower())
        text = import_module(f"tokstat.report.{writer}").render(self._data) if writer else to_json(self._data)
        with atomic_write(path) as file:
            file.write(text.encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Open a report that was saved as JSON."""
        fix = "Make one with `tokstat analyze DATA --output report.json`."
        try:
            data = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise TokstatError(f"cannot read the report {path}: {error.strerror}. {fix}") from error
        except (ValueError, RecursionError) as error:
            raise TokstatError(f"{path} is not a JSON report ({describe(error)}). {fix}") from error
        version = data.get("schema_version") if isinstance(data, dict) else None
        if not isinstance(version, int) or version < 1:
            raise TokstatError(f"{path} is not a tokstat report: it has no schema_version. {fix}")
        if version > SCHEMA_VERSION:
            raise TokstatError(
                f"{path} has schema_version {version}, and this tokstat reads up to {SCHEMA_VERSION}. Upgrade tokstat."
            )
        return cls(data)
