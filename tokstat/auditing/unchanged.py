"""Puts back what going through a loader changes, so that training afterwards is as it would have been."""

import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import getclosurevars, isclass, isfunction, ismodule
from typing import Any

import numpy as np

_PARTS = (
    *("train_dataset", "data_collator", "accelerator", "gradient_state"),
    *("base_dataloader", "dataset", "datasets", "sampler", "batch_sampler", "collate_fn", "func", "__self__"),
)
"""The attributes that lead from a trainer or a loader to whatever makes its batches."""
_LONGEST_ORDER = 1 << 24
"""A longer array of integers is taken for data, and not for an order of rows that is shuffled in place."""


@contextmanager
def unchanged(source: Any) -> Iterator[None]:
    """For the global random generators, and the attributes and generators of the source and its parts."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        for part in parts(source, set()):
            attributes = getattr(part, "__dict__", {})
            held = [attributes, *attributes.values(), *getattr(part, "keywords", {}).values()]
            if isfunction(part):
                with suppress(ValueError):  # A variable of its closure is not set yet.
                    variables = getclosurevars(part)
                    held += [*variables.nonlocals.values(), *variables.globals.values()]
            for restore in filter(None, map(_restorer, held)):
                stack.callback(restore)
        yield


def parts(part: Any, seen: set[int]) -> Iterator[Any]:
    if part is None or id(part) in seen or isclass(part) or ismodule(part):
        return
    seen.add(id(part))
    yield part
    for name in _PARTS:
        value = getattr(part, name, None)
        for inner in value if name == "datasets" and isinstance(value, list) else [value]:
            yield from parts(inner, seen)


def _restorer(value: Any) -> Callable[[], object] | None:
    """What gives a generator or a container its present state again."""
    if type(value) in (dict, defaultdict, OrderedDict, Counter):
        return partial(_refill, value, value.copy())
    if type(value) is list:
        return partial(value.__setitem__, slice(None), value.copy())
    if type(value) in (set, deque):
        return partial(_replace_items, value, value.copy())
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "iu" and value.flags.writeable:
        return partial(np.copyto, value, value.copy()) if value.size <= _LONGEST_ORDER else None
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return partial(value.setstate, value.getstate())
    if isinstance(value, np.random.Generator):
        return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    torch = sys.modules.get("torch")
    if isinstance(value, np.random.RandomState) or (torch and isinstance(value, torch.Generator)):
        return partial(value.set_state, value.get_state())
    return None


def _refill(mapping: dict[Any, Any], saved: dict[Any, Any]) -> None:
    for key in mapping.keys() - saved.keys():
        del mapping[key]
    for key, value in saved.items():  # A Counter's `update` would add.
        mapping[key] = value


def _replace_items(items: set[Any] | deque[Any], saved: set[Any] | deque[Any]) -> None:
    if isinstance(items, set):  # Refilling it whole could change the order of its items.
        items.difference_update(items.difference(saved))
        items.update(saved)
    else:
        items.clear()
        items.extend(saved)
