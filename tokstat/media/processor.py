"""The base of every family: settings, tokens, and one small rule for each modality."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from tokstat.conversation import Modality
from tokstat.errors import TokstatError
from tokstat.media.config import ModelConfig
from tokstat.media.items import Audio, Image, Item, ItemFinding, MediaError, Video
from tokstat.media.limits import Limit
from tokstat.media.settings import NUMBER, WHOLE, Check, ProcessorArgs, by_modality, optional, validate

MOST_TOKENS = 10_000_000
"""No model takes an item this long, and spelling it out would exhaust a worker's memory."""


@dataclass(frozen=True, slots=True)
class Expansion:
    """What one placeholder becomes."""

    kind: Modality
    text: str
    media_tokens: int
    """The copies of the model's media token in `text`, or the price under an API's rule."""
    grid_thw: tuple[int, int, int] | None = None
    """Patches in time, height and width, where the processor reports them."""
    tiles: tuple[int, int] | None = None
    """Rows and columns, where the image is cut up."""
    sampled_frames: int | None = None
    """The frames that were kept, before any padding."""
    seconds_per_grid: float | None = None
    notes: tuple[ItemFinding, ...] = ()
    sound_tokens: int = 0
    """The copies of the audio token in a video's `text`."""


class Expansions(list[Expansion]):
    """One sample's expansions, with the extra outputs of Qwen-style processors."""

    def _grids(self, kind: Modality) -> list[list[int]]:
        return [list(each.grid_thw) for each in self if each.kind == kind and each.grid_thw]

    @property
    def image_grid_thw(self) -> list[list[int]]:
        return self._grids("image")

    @property
    def video_grid_thw(self) -> list[list[int]]:
        return self._grids("video")

    @property
    def second_per_grid_ts(self) -> list[float]:
        return [each.seconds_per_grid for each in self if each.seconds_per_grid is not None]

    def outputs(self) -> dict[str, Any]:
        names = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")
        return {name: value for name in names if (value := getattr(self, name))}


class Place(NamedTuple):
    """Where an item stands among the sample's items of its modality."""

    position: int
    total: int


def bounded(tokens: int) -> int:
    if tokens > MOST_TOKENS:
        raise MediaError(
            f"it would become {tokens:,} tokens, and the limit for one item is {MOST_TOKENS:,}. "
            "Sample fewer frames (--processor-arg fps=2) or lower the resolution"
        )
    return max(tokens, 0)


class Processor:
    """A family of models that expand media alike.

    A subclass declares `defaults` and `default_tokens`, and has a method for each of its modalities.
    """

    defaults: ClassVar[dict[Modality, ProcessorArgs]]
    """Every setting, under its Hugging Face name, with the value to use without a model's config."""
    default_tokens: ClassVar[dict[str, str]]
    """Special tokens by name. `image_token`, `video_token` and `audio_token` are the placeholders."""
    checks: ClassVar[dict[str, Check]] = {}
    """For the settings whose default's type does not say enough."""
    implied: ClassVar[dict[Modality, ProcessorArgs]] = {}
    """What transformers assumes where a model's config is silent, if `defaults` differs."""
    shared: ClassVar[tuple[str, ...]] = ()
    """The settings that a config holds for the processor itself, not for one of its parts."""
    ignored: ClassVar[tuple[str, ...]] = ()
    """The settings that the processor passes to its parts itself, whatever a config says."""
    wrappers: ClassVar[dict[Modality, tuple[str, str]]] = {}
    """The text before and after an item's tokens, with the names of special tokens in braces."""
    template_wraps: ClassVar[bool] = False
    """Whether the chat template writes the `wrappers`. Otherwise they are part of the expansion."""
    counted_token: ClassVar[str | None] = None
    """The name of the token that an expansion repeats, if that is not the placeholder."""
    asks_tokenizer: ClassVar[bool] = True
    """Whether the tokenizer's tokens of the same names win over `default_tokens`."""
    optional_tokens: ClassVar[tuple[str, ...]] = ()
    """Markers that most of the family's tokenizers have, and that the others split like text."""
    chat_template: ClassVar[str | None] = None
    """For a model that has none."""
    video_chat_template: ClassVar[str | None] = None
    priced: ClassVar[str | None] = None
    """For an API's pricing rule, the notice that dates it. Its tokens have no text and are estimates."""
    adds_special_tokens: ClassVar[bool] = True
    """Whether a prompt that does not start with BOS gets the tokenizer's special tokens."""
    resamples_audio: ClassVar[bool] = False
    """Whether it takes audio at any rate, so that no loader resamples a file first."""
    required_token: str | None = None
    """A token that the processor puts into a prompt with media, unless it is there already."""

    def __init__(
        self,
        name: str,
        settings: ProcessorArgs | None = None,
        *,
        config: ModelConfig | None = None,
        tokenizer_tokens: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.tokens = dict(self.default_tokens)
        for source in (config.shared if config else {}, tokenizer_tokens if self.asks_tokenizer else {}):
            self.tokens |= {
                k: v for k, v in (source or {}).items() if k in self.tokens and v and isinstance(v, str)
            }
        self.settings: dict[Modality, ProcessorArgs] = {}
        checks = {"fps": optional(NUMBER), "num_frames": optional(WHOLE)} | self.checks
        for kind, given in by_modality(settings or {}, self.defaults, f"the {name} processor").items():
            values = dict(self.defaults[kind])
            if config and config.parts[kind]:
                values |= self.implied.get(kind, {})
                self.override(values, self.from_config(kind, config))
            self.override(values, _with_sampling(given))
            validate(values, self.defaults[kind], checks, name)
            self.settings[kind] = values

    def adjusted(self, settings: ProcessorArgs) -> Self:
        """A copy with the settings of one of its `limits` changed."""
        other = copy.copy(self)
        other.settings = {kind: dict(values) for kind, values in self.settings.items()}
        for kind, given in by_modality(settings, self.defaults, self.name).items():
            other.override(other.settings[kind], _with_sampling(given))
        return other

    def limits(self) -> list[Limit]:
        """The settings to lower when media makes samples too long."""
        return []

    @property
    def uses_sound_track(self) -> bool:
        return False

    def from_config(self, kind: Modality, config: ModelConfig) -> ProcessorArgs:
        part = config.parts[kind]
        if part.get("do_resize") is False and "do_resize" not in self.defaults[kind]:
            raise TokstatError(f"the {self.name} rule does not cover do_resize=false. Pass --processor hf.")
        names = [name for name in self.defaults[kind] if {name, f"{kind}.{name}"}.isdisjoint(self.ignored)]
        found = {name: (config.shared if name in self.shared else part).get(name) for name in names}
        return {name: value for name, value in found.items() if value is not None}

    def override(self, values: ProcessorArgs, layer: ProcessorArgs) -> None:
        """Put one source's settings over `values`. A frame count and a rate displace each other."""
        if layer.get("fps") and layer.get("num_frames"):
            raise TokstatError(f"the {self.name} processor takes fps or num_frames, not both. Drop one.")
        if layer.get("fps") or layer.get("num_frames"):
            values.update(fps=None, num_frames=None)
        values.update(layer)

    def marks(self, kind: Modality) -> tuple[str, ...]:
        """The pieces of a prompt that an expansion replaces. The first is the bare placeholder."""
        return (self.tokens[f"{kind}_token"],)

    def placeholder(self, kind: Modality) -> str:
        """What the family's chat template writes for an item."""
        return self.wrap(kind, self.marks(kind)[0]) if self.template_wraps else self.marks(kind)[0]

    def wrap(self, kind: Modality, text: str) -> str:
        before, after = self.wrappers.get(kind, ("", ""))
        return before.format_map(self.tokens) + text + after.format_map(self.tokens)

    def media_token(self, kind: Modality) -> str | None:
        return self.tokens[self.counted_token] if self.counted_token else self.marks(kind)[0]

    def special_tokens(self) -> tuple[str, ...]:
        """What a tokenizer must have for the expansions to be counted right."""
        return tuple(dict.fromkeys(self.tokens.values()))

    def needs_size(self, detail: str | None) -> bool:
        """Whether an image that cannot be opened leaves the count unknown."""
        return True

    def require(self, kind: Modality) -> None:
        if kind not in self.settings:
            raise MediaError(f"the {self.name} processor takes no {kind}. Choose another --processor")

    def expand(self, item: Item, place: Place | None = None) -> Expansion:
        """What the placeholder of `item` becomes. Raises `MediaError` if the processor refuses it."""
        self.require(item.kind)
        place = place or Place(0, 1)
        if isinstance(item, Image):
            return self.image(item, place)
        return self.video(item, place) if isinstance(item, Video) else self.audio(item, place)

    def expand_all(self, items: Iterable[Item]) -> Expansions:
        """The expansions of one sample's items, in order. Some rules depend on how many there are."""
        items = self.batched(list(items))
        return Expansions(map(self.expand, items, places([item.kind for item in items])))

    def batched(self, items: list[Item]) -> list[Item]:
        """One sample's items after any padding that they get from being processed together."""
        return items

    def image(self, image: Image, place: Place) -> Expansion:
        raise NotImplementedError

    def video(self, video: Video, place: Place) -> Expansion:
        raise NotImplementedError

    def audio(self, audio: Audio, place: Place) -> Expansion:
        raise NotImplementedError

    def copies(self, kind: Modality, count: int, **details: Any) -> Expansion:
        """The usual expansion: the placeholder `count` times, between any `wrappers`."""
        count = bounded(count)
        text = self.marks(kind)[0] * count
        return Expansion(kind, text if self.template_wraps else self.wrap(kind, text), count, **details)


def _with_sampling(given: ProcessorArgs) -> ProcessorArgs:
    """A rate or a frame count turns sampling on, as in `apply_chat_template`."""
    return {"do_sample_frames": True} | given if given.get("fps") or given.get("num_frames") else given


def places(kinds: list[Modality]) -> list[Place]:
    totals = Counter(kinds)
    positions = {kind: iter(range(total)) for kind, total in totals.items()}
    return [Place(next(positions[kind]), totals[kind]) for kind in kinds]
