"""The one expansion mechanism: placeholders are matched to media in order, in one pass."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tokstat.conversation import MediaRef, Modality
from tokstat.media.items import Audio, Item, ItemFinding, MediaError, Video
from tokstat.media.locate import label
from tokstat.media.presets import Preset
from tokstat.media.processor import Expansion, Expansions, Processor, places
from tokstat.media.resolve import Resolver, SizedMedia
from tokstat.text import any_of, plural

SizedRef = tuple[MediaRef, SizedMedia]
NO_PROCESSOR = (
    "no processor is known for this model. "
    "Pass --processor with a family's name, or --processor hf to run the model's own"
)


@dataclass(frozen=True, slots=True)
class Splice:
    """`text` takes the place of the prompt's characters from `start` to `end`."""

    start: int
    end: int
    kind: Modality
    text: str
    fixed_tokens: int = 0
    """Tokens that are counted without any text, under an API's pricing rule."""
    media_token: str | None = None
    info: dict[str, Any] = field(default_factory=dict)
    """`source`, and what is known of `size`, `grid`, `tiles`, `frames`, `seconds` and `media_tokens`."""


@dataclass(slots=True)
class Expanded:
    splices: list[Splice] = field(default_factory=list)
    notes: list[ItemFinding] = field(default_factory=list)
    estimate: bool = False
    input_ids: list[int] | None = None
    """The real processor's ids, if it ran."""
    outputs: dict[str, Any] = field(default_factory=dict)
    sources: list[SizedRef] = field(default_factory=list)
    """What a family's rule was given, so that other settings can be tried without opening anything again."""


class Slot(NamedTuple):
    """A placeholder in the prompt, and the media that it stands for."""

    start: int
    end: int
    ref: MediaRef


def about(ref: MediaRef, message: object) -> str:
    return f"{ref.kind} {label(ref.source)}: {message}"


@contextmanager
def naming(ref: MediaRef) -> Iterator[None]:
    """Say which item an error is about."""
    try:
        yield
    except MediaError as error:
        raise MediaError(about(ref, error)) from error


class Expander:
    """Matches placeholders to media. This base has no processor, and so refuses all media."""

    def __init__(
        self, marks: Mapping[Modality, Sequence[str]] | None = None, why: str = NO_PROCESSOR
    ) -> None:
        self._marks, self._why = marks or {}, why
        self._kinds: dict[str, list[Modality]] = {}
        for kind, texts in self._marks.items():
            for text in texts:
                self._kinds.setdefault(text, []).append(kind)
        self.pattern = any_of(self._kinds)

    def placeholder(self, kind: Modality) -> str:
        """What to write for an item where the chat template writes nothing."""
        raise MediaError(f"the record has {kind} content, and {self._why}")

    def expand(self, text: str, refs: Sequence[MediaRef], folder: str | None) -> Expanded:
        """`text` is the whole prompt, and `folder` is where the data file lies."""
        self.match(text, refs)
        return Expanded()

    def match(self, text: str, refs: Sequence[MediaRef]) -> list[Slot]:
        waiting: dict[Modality, deque[int]] = {kind: deque() for kind in self._marks}
        for index, ref in enumerate(refs):
            if ref.kind not in waiting:
                self.placeholder(ref.kind)  # Raises, with the reason.
            waiting[ref.kind].append(index)
        slots = []
        for found in self.pattern.finditer(text) if self.pattern else ():
            kinds = self._kinds[found[0]]
            queues = [waiting[kind] for kind in kinds if waiting[kind]]
            if not queues:
                raise self._mismatch(text, refs, kinds[0])
            slots.append(Slot(*found.span(), refs[min(queues, key=lambda queue: queue[0]).popleft()]))
        for kind, queue in waiting.items():
            if queue:
                raise self._mismatch(text, refs, kind)
        return slots

    def _mismatch(self, text: str, refs: Sequence[MediaRef], kind: Modality) -> MediaError:
        mark = self._marks[kind][0]
        counts = [(sum(ref.kind == each for ref in refs), each) for each in self._kinds[mark]]
        items = " and ".join(plural(n, "audio clip" if each == "audio" else each) for n, each in counts)
        return MediaError(f"the prompt has {plural(text.count(mark), f'{mark} placeholder')} for {items}")


class RuleExpander(Expander):
    """Expands by a family's rule."""

    def __init__(self, processor: Processor, preset: Preset, resolver: Resolver) -> None:
        super().__init__({kind: processor.marks(kind) for kind in processor.settings})
        self._processor, self._preset, self._resolver = processor, preset, resolver
        self._approximate = preset.approximates(processor)

    def placeholder(self, kind: Modality) -> str:
        self._processor.require(kind)
        return self._processor.placeholder(kind)

    def expand(self, text: str, refs: Sequence[MediaRef], folder: str | None) -> Expanded:
        processor, slots, result = self._processor, self.match(text, refs), Expanded()
        if not slots:
            return result
        for _, _, ref in slots:
            with naming(ref):
                result.sources.append(
                    (ref, self._resolver.resolve(ref, folder, processor.needs_size(ref.detail)))
                )
        expansions = expand_sources(result.sources, self._preset, processor)
        for (start, end, ref), (_, source), expansion in zip(slots, result.sources, expansions, strict=True):
            result.notes += [(code, about(ref, message)) for code, message in expansion.notes]
            result.estimate |= bool(processor.priced or source.notes) or ref.kind in self._approximate
            info = {"source": label(ref.source), **source.item.describe(), **_describe(expansion)}
            fixed = expansion.media_tokens if processor.priced else 0
            result.splices.append(
                Splice(start, end, ref.kind, expansion.text, fixed, processor.media_token(ref.kind), info)
            )
        if (required := processor.required_token) and required not in text:
            result.splices[0] = replace(result.splices[0], text=result.splices[0].text + required)
        result.outputs = expansions.outputs()
        return result


def expand_sources(sources: Sequence[SizedRef], preset: Preset, processor: Processor) -> Expansions:
    """One sample's expansions, from sizes that are known already. Their notes include the preset's."""
    items, notes = [], []
    for ref, source in sources:
        with naming(ref):
            item, _, _, noted = preset.apply(source, ref, processor)
            items.append(_as_loaded(item, ref, processor))
            notes.append(noted)
    expansions, spots = Expansions(), places([item.kind for item in items])
    for (ref, _), item, place, noted in zip(sources, processor.batched(items), spots, notes, strict=True):
        with naming(ref):
            expansion = processor.expand(item, place)
        expansions.append(replace(expansion, notes=noted + expansion.notes) if noted else expansion)
    return expansions


def _as_loaded(item: Item, ref: MediaRef, processor: Processor) -> Item:
    """Loaders resample a file; only raw samples reach the processor at a wrong rate."""
    rate = None if processor.resamples_audio else processor.settings.get("audio", {}).get("sampling_rate")
    if rate and isinstance(item, Audio) and (ref.source is not None or ref.samples is None):
        return item.resampled(rate)
    if rate and isinstance(item, Video) and item.sound:
        return replace(item, sound=item.sound.resampled(rate))
    return item


def _describe(expansion: Expansion) -> dict[str, Any]:
    known = {
        "grid": list(expansion.grid_thw or ()),
        "tiles": list(expansion.tiles or ()),
        "frames": expansion.sampled_frames,
        "sound_tokens": expansion.sound_tokens,
    }
    return {name: value for name, value in known.items() if value} | {"media_tokens": expansion.media_tokens}
