"""From a batch's matrices to the sequences in them: without padding, out of their packs, and in pairs."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokstat.arrays import Ints
from tokstat.auditing.columns import Columns, Matrix
from tokstat.auditing.probe import Description
from tokstat.errors import TokstatError
from tokstat.formats.tokenized import LOSS_MASK_KEYS
from tokstat.samples import IGNORED

_STACKS_PAIRS = re.compile(r"(DPO|ORPO|CPO|Reward|Pairwise)Trainer|(?<!Unpaired)Preference|Pairwise")
"""The names of trainers and collators whose batches have the chosen sides first, and then the rejected."""


class BatchSequence(NamedTuple):
    ids: Ints
    labels: Ints
    padding: int
    """The pad tokens of its row, if it is the row's last."""
    padding_trained: int

    def followed_by(self, target: int) -> "BatchSequence":
        return self._replace(ids=np.append(self.ids, target), labels=np.append(self.labels, target))


class Unbatcher:
    def __init__(self, description: Description, pad: int | None, bos: int | None) -> None:
        name, classes = description["name"], " ".join(description["classes"])
        if description.get("generates"):
            raise TokstatError(
                f"{name} generates the text that it trains on, so there are no batches to audit before it "
                "runs. To measure its prompts, use `tokstat analyze`."
            )
        if description.get("is_encoder_decoder"):
            raise TokstatError("the model is an encoder-decoder. An audit reads the batches of decoders.")
        self._pad, self._bos, self._stacks_pairs = pad, bos, bool(_STACKS_PAIRS.search(classes))
        self._late_cut = description.get("late_cut", (None, ""))
        self.scores = "RewardTrainer" in classes
        """The model learns a score or a class for each sequence, and no token."""
        self.lacks_labels = False

    def records(self, columns: Columns) -> list[tuple[BatchSequence, ...]]:
        """Each has one sequence, or the two of a pair."""
        if "input_ids" not in columns:
            parts = ("chosen_", "rejected_") if "chosen_input_ids" in columns else ("completion_",)
            sides = [[*self._after_prompt(columns, part)] for part in parts]
        else:
            sides = [whole := self._sequences(columns, "")]
            if self._stacks_pairs:
                sides = [whole[: len(whole) // 2], whole[len(whole) // 2 :]]
        if len(sides[0]) != len(sides[-1]):
            raise TokstatError("a batch of pairs does not have a rejected sequence for each chosen one.")
        return [*zip(*sides, strict=True)]

    def _after_prompt(self, columns: Columns, part: str) -> Iterator[BatchSequence]:
        """TRL before 0.29 joins the prompt to each reply after the collator, and cuts the result."""
        if f"{part}input_ids" not in columns:
            return
        if f"{part}labels" in columns or "prompt_input_ids" not in columns:
            yield from self._sequences(columns, part)
            return
        limit, mode = self._late_cut
        kept = slice(-limit, None) if limit and mode == "keep_end" else slice(limit)
        prompts, replies = (self._sequences(columns, one, whole_rows=True) for one in ("prompt_", part))
        if len(prompts) != len(replies):
            raise TokstatError("a batch does not have a prompt for each reply.")
        pairs = [*zip(prompts, replies, strict=True)]
        longest = max((len(prompt.ids) + len(reply.ids) for prompt, reply in pairs), default=0)
        width = min(longest, limit or longest)
        for prompt, reply in pairs:
            ids = np.concatenate([prompt.ids, reply.ids])[kept]
            labels = np.concatenate([np.full(len(prompt.ids), IGNORED), reply.ids])[kept]
            yield BatchSequence(ids, labels, width - len(ids), 0)

    def _sequences(self, columns: Columns, part: str, whole_rows: bool = False) -> list[BatchSequence]:
        ids = columns[f"{part}input_ids"].astype(np.int64, copy=False)
        mask = _like(ids, columns, f"{part}attention_mask")
        labels = ids if whole_rows else self._labels(ids, mask, columns, part)
        starts = None if part else _starts(ids, mask, columns)
        targets = None if part or self.scores else _like(ids, columns, "shift_labels")
        if targets is not None and "loss_mask" in columns:
            targets = np.where(columns["loss_mask"], targets, IGNORED)
        own = labels if targets is None else targets
        if mask is None and (starts is None or (len(ids) > 1 and not starts[:, 1:].any())):  # No packs.
            real = ~(self._left_padding(ids, labels) | self._right_padding(ids, own))
        else:
            real = ~self._left_padding(ids, labels) if mask is None else mask != 0
            if starts is not None:
                real &= ~self._pack_padding(ids, own, starts)
        tokens = real.sum(axis=1)
        padding = (ids.shape[1] - tokens).tolist()
        trained = ((labels != IGNORED) & (own != IGNORED) & ~real).sum(axis=1).tolist()
        ids, labels, ends = ids[real], labels[real], tokens.cumsum().tolist()
        if starts is None:
            edges = [0, *ends]
            sequences = [
                BatchSequence(ids[start:end], labels[start:end], padding[row], trained[row])
                for row, (start, end) in enumerate(pairwise(edges))
            ]
        else:
            edges = sorted({0, *ends, *np.flatnonzero(starts[real]).tolist()})
            of_row = {end: (padding[row], trained[row]) for row, end in enumerate(ends) if tokens[row]}
            sequences = [
                BatchSequence(ids[start:end], labels[start:end], *of_row.get(end, (0, 0)))
                for start, end in pairwise(edges)
            ]
        if targets is None:
            return sequences
        targets = targets[real]
        for at, (start, end) in enumerate(pairwise(edges)):
            # In a pack that was shifted as a whole, the last target is the next sequence's first token.
            if start < end and targets[end - 1] != IGNORED and (end in ends or targets[end - 1] != ids[end]):
                sequences[at] = sequences[at].followed_by(targets[end - 1])
                if end not in ends:
                    labels[end] = IGNORED
        return sequences

    def _labels(self, ids: Matrix, mask: Matrix | None, columns: Columns, part: str) -> Matrix:
        labels = columns.get(f"{part}labels")
        is_class = labels is not None and labels.shape != ids.shape and labels.size == len(ids)
        labels = None if is_class else _like(ids, columns, f"{part}labels")
        # With labels, other masks are what the labels were made from. Only `loss_mask` also weighs the loss.
        names = [name for name in (LOSS_MASK_KEYS if labels is None else ["loss_mask"]) if name in columns]
        if self.scores or (is_class and not names):  # KTO has a mask beside its classes.
            self.scores = True
            return np.full_like(ids, IGNORED)
        if labels is None:
            self.lacks_labels |= not names
            labels = ids if mask is None else np.where(mask, ids, IGNORED)
        for name in names:
            # verl's `response_mask` covers only the response, with which the row ends.
            missing = max(ids.shape[1] - columns[name].shape[1], 0) * (name == "response_mask")
            own = np.pad(columns[name], ((0, 0), (missing, 0))) if missing else columns[name]
            labels = np.where(_fitted(ids, own, name), labels, IGNORED)
        return labels.astype(np.int64, copy=False)

    def _right_padding(self, ids: Matrix, labels: Matrix) -> Matrix:
        """Untrained ids at a row's end: the pad id, 0, or one that repeats right after a trained token."""
        run = _at_end((labels == IGNORED) & (ids == ids[:, -1:]))
        repeats = (labels[:, :-2] != IGNORED) & run[:, 1:-1]
        fillers = [*{0, self._pad or 0}, *ids[:, 1:-1][repeats]]
        return run & np.isin(ids[:, -1:], fillers)

    def _left_padding(self, ids: Matrix, labels: Matrix) -> Matrix:
        """Untrained pad ids or zeros at a row's start. One that begins every row may be the BOS."""
        first = ids[:, :1]
        is_filler = (labels == IGNORED) & (ids == first) & np.isin(first, (0, self._pad or 0))
        counts = np.logical_and.accumulate(is_filler, axis=1).sum(axis=1, keepdims=True)
        if counts.size and counts.min():
            counts -= (first == self._bos) | ((first != self._pad) & (counts.min() == 1))
        padding: Matrix = np.arange(ids.shape[1]) < counts
        return padding

    def _pack_padding(self, ids: Matrix, labels: Matrix, starts: Matrix) -> Matrix:
        """No mask shows it all. It counts as sequences of its own, so it begins at a start."""
        padding = _at_end((labels == IGNORED) & ((ids == self._pad) | (starts & (ids == ids[:, -1:]))))
        padding &= np.logical_or.accumulate(padding & starts, axis=1)
        return padding


def _at_end(marks: Matrix) -> Matrix:
    """The marks that reach their row's end without a gap."""
    return np.logical_and.accumulate(marks[:, ::-1], axis=1)[:, ::-1]


def _starts(ids: Matrix, mask: Matrix | None, columns: Columns) -> Matrix | None:
    """Where sequences begin in packed or padding-free rows. None if a batch has no means of saying so."""
    if mask is not None and mask.max(initial=0) > 1:  # It numbers the sequences.
        return np.diff(mask, axis=1, prepend=0) != 0  # type: ignore[no-any-return]
    if "cu_seqlens" in columns and len(ids) == 1:
        return np.isin(np.arange(ids.size), columns["cu_seqlens"])[None]
    name = "text_position_ids" if "text_position_ids" in columns else "position_ids"
    positions = _like(ids, columns, name)
    return None if positions is None else positions == 0


def _like(ids: Matrix, columns: Columns, name: str) -> Matrix | None:
    return _fitted(ids, columns[name], name) if name in columns else None


def _fitted(ids: Matrix, matrix: Matrix, name: str) -> Matrix:
    if matrix.shape == ids.shape:
        return matrix
    if matrix.shape == (1, ids.shape[1]):
        return np.broadcast_to(matrix, ids.shape)
    raise TokstatError(
        f"a batch's {name} have the shape {matrix.shape}, and its ids {ids.shape}. "
        "An audit needs one for each token."
    )
