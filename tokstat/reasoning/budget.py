"""A logits processor that closes a think block when its budget is spent."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

from tokstat.conversation import ThinkTags
from tokstat.errors import TokstatError
from tokstat.reasoning.blocks import BlockTracker, SequenceState
from tokstat.reasoning.tags import checked_tags

Scores = TypeVar("Scores")


def utilization(used: int, budget: int) -> float | None:
    return round(100 * used / budget, 1) if budget > 0 else None


class ThinkingBudgetProcessor:
    """Limits each think block of `model.generate(..., logits_processor=[processor])`.

    A block holds at most `max_thinking_tokens` generated tokens, the last a forced newline, and then
    the closing tag is forced. A negative budget is unlimited, and 0 closes the block at once. From the
    share `nudge_from` of the budget (None: never), the scores of the newline and of the closing tag rise
    by `newline_bias` and `close_bias`. `tokenizer` is the model's Hugging Face tokenizer.
    """

    def __init__(
        self,
        tokenizer: Any,
        max_thinking_tokens: int,
        *,
        think_tags: Sequence[str] = ThinkTags(),
        nudge_from: float | None = 0.95,
        newline_bias: float = 3.0,
        close_bias: float = 2.0,
    ) -> None:
        if not hasattr(max_thinking_tokens, "__index__"):
            raise TokstatError(
                f"max_thinking_tokens takes a whole number, or -1 for no limit, not {max_thinking_tokens!r}."
            )
        if nudge_from is not None and not 0 <= nudge_from <= 1:
            raise TokstatError(f"nudge_from takes a share from 0 to 1, or None, not {nudge_from!r}.")
        if not hasattr(tokenizer, "all_special_tokens"):
            raise TokstatError(
                f"expected the model's Hugging Face tokenizer, not a {type(tokenizer).__name__}. "
                "Load it with AutoTokenizer, or pass a processor's `.tokenizer`."
            )
        self._budget = int(max_thinking_tokens)
        self._tracker = BlockTracker(tokenizer, checked_tags(think_tags), self._budget)
        self._nudge_from, self._newline_bias, self._close_bias = nudge_from, newline_bias, close_bias
        self.reset()

    def reset(self) -> None:
        """Forget the last call. Only needed if its exact output is the next prompt."""
        self._rows: list[SequenceState] = []
        self._keys: list[bytes] = []
        self._forced: dict[int, int] = {}
        self._prompt_length = self._length = 0

    def __call__(self, input_ids: Any, scores: Scores) -> Scores:
        self._follow(_as_rows(input_ids))
        given: Any = scores
        table = given.reshape(len(self._rows), -1)
        self._forced = {}
        nudged = []
        for index, row in enumerate(self._rows):
            if row.finished or not row.inside:
                continue
            if self._tracker.at_limit(row):
                self._forced[index] = self._choose(row, table[index])
            elif self._nudges(row):
                nudged.append(index)
        if not self._forced and not nudged:
            return scores

        # `generate` keeps the array that it passed, as the raw logits.
        table = table.clone() if hasattr(table, "clone") else table.copy()
        for index, token in self._forced.items():
            table[index] = float("-inf")
            table[index, token] = 0.0  # Even if an earlier processor banned it.
        for index in nudged:
            row = self._rows[index]
            table[index, self._tracker.ending(row)[0]] += self._close_bias
            if not self._tracker.closing(row):
                table[index, self._tracker.newline] += self._newline_bias
        result: Scores = table.reshape(given.shape)
        return result

    def get_thinking_stats(self, row: int = 0, sequences: Any = None) -> dict[str, Any]:
        """How one row of the last call used its budget.

        A processor sees neither the very last token nor which beams win. Pass the `sequences` that
        `generate` returned to get the figures of `sequences[row]` itself.
        """
        state = self._state(row, sequences)
        used = self._tracker.tokens_used(state)
        return {
            "thinking_tokens_used": used,
            "thinking_budget": self._budget,
            "budget_utilization_pct": utilization(used, self._budget),
            "was_budget_enforced": state.enforced,
            "mode": "unlimited" if self._budget < 0 else "budgeted",
        }

    def _state(self, row: int, sequences: Any) -> SequenceState:
        if not self._rows:
            return SequenceState((), inside=False)
        if sequences is None:
            state, forced = self._rows[row], self._forced.get(row % len(self._rows))
            return state if forced is None else self._tracker.step(state, forced)
        ids = _as_rows(sequences)[row].tolist()
        state = self._tracker.start(ids[: self._prompt_length])
        for token in ids[self._prompt_length :]:
            state = self._tracker.step(state, token)
        return state

    def _follow(self, ids: Any) -> None:
        """Find each row's parent by content, since beams change places. No parent means a new call."""
        known = dict(zip(self._keys, self._rows, strict=True))
        parents = [parent for row in ids if (parent := known.get(row[:-1].tobytes())) is not None]
        length = ids.shape[1]
        if length == self._length + 1 and len(parents) == len(ids) == len(self._rows):
            self._rows = list(map(self._tracker.step, parents, ids[:, -1].tolist()))
        else:
            rewound = self._prompt_length + 2 < length <= self._length and self._budget > 0
            rewound = rewound and self._keys[0].startswith(ids[0, :-1].tobytes())
            self._rows = [self._tracker.start(row) for row in ids.tolist()]
            self._prompt_length = length
            if rewound and self._rows[0].inside:
                warnings.warn(
                    "The sequence stepped back inside a think block, so its budget starts again. Turn off "
                    "assisted generation, or call reset() first if this is a new prompt.",
                    stacklevel=3,
                )
        self._keys, self._length = [row.tobytes() for row in ids], length

    def _choose(self, row: SequenceState, scores: Any) -> int:
        # A model that is halfway through its own closing tag may finish it.
        if not row.enforced and self._tracker.continues_tag(row, best := int(scores.argmax())):
            return best
        return self._tracker.newline if row.used < self._budget else self._tracker.ending(row)[0]

    def _nudges(self, row: SequenceState) -> bool:
        if self._nudge_from is None or self._budget <= 0:
            return False
        return row.used / self._budget >= self._nudge_from


def _as_rows(ids: Any) -> Any:
    import numpy as np  # Importing the package for its parser should not cost numpy's start-up.

    return np.atleast_2d(np.asarray(ids.cpu() if hasattr(ids, "cpu") else ids, dtype=np.int64))
