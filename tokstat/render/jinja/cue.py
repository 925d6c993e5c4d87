"""Templates whose generation prompt is not how they begin a stored reply."""

import re
from collections.abc import Callable
from os.path import commonprefix
from typing import Any, NamedTuple

from tokstat.findings import Finding
from tokstat.render.base import RenderSetup
from tokstat.render.jinja.forms import Probe
from tokstat.text import excerpt


class Cue(NamedTuple):
    text: str
    pattern: re.Pattern[str]

    def check(self, rendered: str) -> tuple[Finding, ...]:
        """Some replies may still begin with it, such as those that have reasoning."""
        if self.pattern.search(rendered):
            return ()
        return (Finding("prompt_not_prefix", f"no reply follows the cue {excerpt(self.text)!r}"),)


def unusual_cue(probe: Probe, cued: Probe, content: Callable[[str], Any], setup: RenderSetup) -> Cue | None:
    """None for most templates, whose records then need no look. `cued` adds the generation prompt."""
    question = [{"role": "user", "content": content("probe")}]
    prompt, whole = (
        cued(question, None),
        probe([*question, {"role": "assistant", "content": content("x")}], None),
    )
    cue = prompt[len(commonprefix([prompt, probe(question, None)])) :]
    if not whole or not cue.strip() or "probe" in cue or whole.startswith(prompt + "x"):
        return None
    if not whole.startswith(prompt):
        return Cue(cue, re.compile(re.escape(cue)))
    if not (cue[-1].isspace() and whole[len(prompt) :][:1].isspace()):
        return None
    own, longer = setup.encode([prompt, whole])  # White space on both sides can make one token.
    return None if longer[: len(own)] == own else Cue(cue, re.compile(re.escape(cue) + r"(?!\s)"))
