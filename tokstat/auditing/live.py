"""The batches of a trainer, a loader or a dataset that lives in this process."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tokstat.auditing import probe
from tokstat.auditing.probe import Description
from tokstat.errors import TokstatError


@contextmanager
def read_live(source: Any, folder: Path) -> Iterator[tuple[Description, Iterator[Any]]]:
    """As `run_command`. A loader that is left early stops its workers at the end of the block."""
    description, batches = _open(source, str(folder / "tokenizer"))
    with closing(probe.columns(batch, lambda array: array) for batch in batches) as plain:
        del batches
        yield description, plain


def _open(source: Any, folder: str) -> tuple[Description, Iterable[Any]]:
    if hasattr(source, "get_train_dataloader"):
        if source.train_dataset is None:
            raise TokstatError("the trainer has no train_dataset. Give it one, or audit a loader.")
        loader = source.get_train_dataloader()
        own = probe.describe(source, loader, folder)
        own["local_processes"] = 1
        return own, probe.first_epoch(source, loader)
    size = probe.length(source)
    is_indexed = hasattr(source, "__getitem__") and size is not None
    if isinstance(source, str | bytes | os.PathLike | Mapping) or not (
        is_indexed or isinstance(source, Iterable)
    ):
        raise TokstatError(
            "audit takes a Trainer, a DataLoader, a dataset, or an iterable of batches, not a "
            f"{type(source).__name__}. For files, use tokstat.analyze; put a single batch in a list."
        )
    collator = getattr(source, "collate_fn", None)
    description: Description = {
        **probe.save_tokenizer([collator, getattr(source, "dataset", source)], folder),
        "name": type(source).__name__,
        "classes": [type(collator).__name__],
    }
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data and isinstance(source, torch_data.DataLoader):
        description |= {"batches": size, "batch_size": source.batch_size or 0}
    if isinstance(source, Iterable):
        return description, source
    return description, (source[at] for at in range(size or 0))  # It need not raise IndexError at its end.
