"""Whether a trainer's own prompt format is the one that the model will be served with."""

import json
from collections.abc import Callable, Iterator
from os.path import commonprefix

import numpy as np

from tokstat.backends import Backend
from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.findings import Remedy
from tokstat.render import RenderSetup, open_template
from tokstat.segments import LABEL, REPLY, Segments
from tokstat.text import excerpt
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.counted import Counted, SegmentColumns
from tokstat.trainers.base import Trainer
from tokstat.trainers.cuts import BatchFinding

_QUESTION = {"role": "user", "content": "Hello"}
_REPLY = {"role": "assistant", "content": "Hi"}
_SYSTEM = {"role": "system", "content": "Be brief."}
_PROMPTS = ([_QUESTION], [_SYSTEM, _QUESTION])
_Render = Callable[[Conversation], Segments]
_MOST_NAMED = 3
_CONTEXT = 20
"""The characters that a message shows before the first difference."""


def _remedy(options: dict[str, str]) -> Remedy:
    values = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in options.items())
    return Remedy("configure", f"Set {' and '.join(values)}.", options, changes_lengths=True)


class ServedFormat:
    """Compares the two on a probe with a system prompt and on one without, so no record is rendered twice."""

    def __init__(self, trainer: Trainer, render: _Render, setup: RenderSetup, backend: Backend) -> None:
        self._name, self._backend, self._tags = trainer.prompt_format or "", backend, setup.tags
        self._write = open_template(setup, setup.templates)
        self._serve = open_template(setup, setup.templates, {"add_generation_prompt": True})
        self._differences = [self._difference(render, prompt) for prompt in _PROMPTS]
        self._cause = ""
        if any(self._differences):
            others = trainer.open_formats(setup) if trainer.open_formats else {}
            options, hint = self._way_out(trainer, {**others, self._name: render})
            self._cause = _remedy(options).as_cause() if options else ""
            self._differences = [one and one + hint for one in self._differences]

    def _way_out(self, trainer: Trainer, formats: dict[str, _Render]) -> tuple[dict[str, str], str]:
        """The options to set, if any would help, and the end of the finding's message."""
        listed, system = trainer.listed_format, self._default_system()
        agreeing: dict[str, bool] = {}  # With whether each needs the model's default system prompt.
        for name, render in formats.items():
            if self._fits(render, [_SYSTEM, _QUESTION]):
                if self._fits(render, [_QUESTION]):
                    agreeing[name] = False
                elif system and self._fits(render, [_SYSTEM | {"content": system}, _QUESTION]):
                    agreeing[name] = True
        if not agreeing:
            if listed and listed != self._name:
                return {"template": listed}, f"; the trainer lists the format {listed} for this model"
            return {}, "; under this config, no format writes that prompt" * bool(trainer.open_formats)

        def rank(name: str) -> tuple[bool, bool, bool, bool, int]:
            ends_alike = self._ends_alike(formats[name])
            return name != listed, not ends_alike, name != self._name, agreeing[name], len(name)

        best, *_ = names = sorted(agreeing, key=rank)
        alike = [name for name in names if agreeing[name] == agreeing[best]][:_MOST_NAMED]
        hint = f"; its prompt is that of {' or '.join(alike)}"
        options = {} if best == self._name else {"template": best}
        if not agreeing[best]:
            return options, hint
        return options | {trainer.system_option: system}, f"{hint}, with the model's default system prompt"

    def _default_system(self) -> str:
        """What the model's template writes in the place of a system prompt, when there is none."""
        before, found, after = self._served([_SYSTEM, _QUESTION]).partition(_SYSTEM["content"])
        text = self._served([_QUESTION])
        has_one = found and text.startswith(before) and text.endswith(after)
        return text[len(before) : len(text) - len(after)] if has_one else ""

    def _ends_alike(self, render: _Render) -> bool:
        """Whether it also writes a reply as the model's template does."""
        chat = Conversation([_SYSTEM, _QUESTION, _REPLY], "openai")
        try:
            return render(chat).text.rstrip() == self._write(chat).text.rstrip()
        except RecordError:
            return False

    def _served(self, prompt: list[dict[str, str]]) -> str:
        try:
            text = self._serve(Conversation([*prompt], "openai")).text
        except RecordError:  # There is nothing to compare, as for a template without system prompts.
            return ""
        # Whether a reply opens with reasoning depends on the record, and a space goes with its first word.
        return text.partition(self._tags.open)[0].partition(self._tags.close)[0].rstrip()

    def _fits(self, render: _Render, prompt: list[dict[str, str]]) -> bool:
        """Most formats differ in their text, which is much quicker to compare than their tokens."""
        try:
            text = render(Conversation([*prompt, _REPLY], "openai")).text
        except RecordError:
            return False
        return text.startswith(self._served(prompt)) and self._difference(render, prompt) == ""

    def _difference(self, render: _Render, prompt: list[dict[str, str]]) -> str | None:
        """Empty if there is none, and None if the trainer's format refuses the prompt."""
        if not (text := self._served(prompt)):
            return ""
        try:
            trained = render(Conversation([*prompt, _REPLY], "openai"))
        except RecordError:
            return None
        served = Segments.of([(text, LABEL["text"], ())])
        counted = Counted(SegmentColumns([served, trained]), self._backend)
        wanted, ids = counted.ids(0).tolist(), counted.ids(1).tolist()
        if ids[: len(wanted)] == wanted:
            return ""
        ours, theirs = self._backend.decode(ids), self._backend.decode(wanted)
        if ours.startswith(theirs):
            return f"the format {self._name} splits the prompt into other tokens than the model's template"
        start = max(len(commonprefix([ours, theirs])) - _CONTEXT, 0)
        return (
            f"the format {self._name} writes {excerpt(ours[start:])!r} "
            f"where the model's template has {excerpt(theirs[start:])!r}"
        )

    def check(self, batch: TokenBatch) -> Iterator[BatchFinding]:
        if any(self._differences):
            has_system = (batch.breakdown[:, LABEL["system"]] > 0).astype(np.int64)
            differs = np.array([*map(bool, self._differences)])[has_system]
            found = np.flatnonzero(differs & batch.has(batch.codes & REPLY > 0))
            yield BatchFinding(
                "format_differs", found, lambda at: self._differences[has_system[at]] or "", self._cause
            )
