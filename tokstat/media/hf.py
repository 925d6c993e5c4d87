"""`--processor hf`: the model's real `AutoProcessor`, given media that tokstat has opened for it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tokstat.conversation import MODALITIES, MediaRef, Modality
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.locks import loading_transformers
from tokstat.media.decode import decode_audio, decode_frames, decode_image
from tokstat.media.expander import Expanded, Expander, Slot, Splice, about, naming
from tokstat.media.items import Audio, Image, ItemFinding, MediaError, Video
from tokstat.media.locate import label
from tokstat.media.processor import Processor
from tokstat.media.resolve import Resolver, SizedMedia
from tokstat.media.settings import FRAME_CHOICE, SOUND_TRACK, ProcessorArgs, by_modality

_PARTS: dict[Modality, tuple[str, str]] = {
    "image": ("image_processor", "images_kwargs"),
    "video": ("video_processor", "videos_kwargs"),
    "audio": ("feature_extractor", "audio_kwargs"),
}
# The prompt is rendered already. Going through `apply_chat_template` all the same lets the processor
# decide about BOS and frame sampling, as it does in training.
_VERBATIM = "{{ messages[0]['content'][0]['text'] }}"
_OUTPUTS = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts", "image_sizes")


@dataclass(frozen=True)
class RealModel:
    name: ClassVar[str] = "hf"

    source: str
    revision: str | None
    trust_remote_code: bool
    settings: ProcessorArgs
    family: type[Processor] | None
    """Only to know the wrappers that a template would write."""

    @property
    def uses_sound_track(self) -> bool:
        return any(self.settings.get(scope + name) for name in SOUND_TRACK for scope in ("", "video."))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


@loading_transformers()
def _load(model: RealModel, **settings: Any) -> Any:
    from transformers import AutoProcessor, ProcessorMixin, logging

    logging.set_verbosity_error()
    try:
        processor = AutoProcessor.from_pretrained(
            model.source, revision=model.revision, trust_remote_code=model.trust_remote_code, **settings
        )
    except Exception as error:  # It may be the model's own code.
        raise TokstatError(
            f"the processor of {model.source} does not load: {describe(error)}. A model with its own code "
            "needs --trust-remote-code, and a recent one may need a newer transformers; for a missing "
            "library, pip install 'tokstat-cli[hf]'."
        ) from error
    if not isinstance(processor, ProcessorMixin):
        raise TokstatError(
            f"{model.source} has no multimodal processor. Drop --processor hf, or name a family."
        )
    return processor


def _part(processor: Any, kind: Modality) -> Any:
    other_name = getattr(processor, "audio_processor", None) if kind == "audio" else None
    return getattr(processor, _PARTS[kind][0], other_name)


def _call_settings(processor: Any, given: ProcessorArgs) -> ProcessorArgs:
    """Settings for each call. transformers would only log a name that it does not know."""
    declared = processor.valid_processor_kwargs.__annotations__
    known = {
        kind: {
            *declared[group].__annotations__,
            *getattr(getattr(_part(processor, kind), "valid_kwargs", None), "__annotations__", ()),
        }
        for kind, (_, group) in _PARTS.items()
        if _part(processor, kind) is not None
    }
    own = {name: value for name, value in given.items() if name in declared and not name.endswith("_kwargs")}
    dealt = by_modality({k: v for k, v in given.items() if k not in own}, known, type(processor).__name__)
    video = dealt.get("video", {})
    # `apply_chat_template` looks for these at the top level.
    sampling = {name: video.pop(name) for name in FRAME_CHOICE if name in video}
    return own | sampling | {_PARTS[kind][1]: values for kind, values in dealt.items() if values}


def _nests_settings() -> bool:
    """Whether `apply_chat_template` takes the processor's settings in one argument, and not one by one."""
    from transformers import ProcessorMixin

    return "processor_kwargs" in inspect.signature(ProcessorMixin.apply_chat_template).parameters


class RealExpander(Expander):
    def __init__(self, model: RealModel, resolver: Resolver) -> None:
        real = _load(model)
        at_load = {
            k: v for k, v in model.settings.items() if k in inspect.signature(type(real).__init__).parameters
        }
        self._real = _load(model, **at_load) if at_load else real
        per_call = {k: v for k, v in model.settings.items() if k not in at_load}
        self._sound = model.uses_sound_track
        if self._sound and not hasattr(self._real, "_resolve_audio_from_video"):
            raise TokstatError(
                "--processor hf needs a newer transformers for a video's sound. Install 5.27 or later, or "
                "drop --processor hf."
            )
        per_call = {k: v for k, v in per_call.items() if k.removeprefix("video.") not in SOUND_TRACK}
        # This loader needs torchcodec too.
        self._real._resolve_audio_from_video = self._add_sound_tracks
        self._settings = _call_settings(self._real, per_call)
        self._nests_settings = _nests_settings()
        self._resolver = resolver
        rule = model.family("hf") if model.family else None
        self._rules = dict.fromkeys(rule.settings, rule) if rule else {}
        self._videos: list[tuple[MediaRef, SizedMedia]] = []
        self._notes: list[ItemFinding] = []
        if video_processor := _part(self._real, "video"):
            # Its own loader needs torchcodec, and follows URLs and playlists.
            video_processor.fetch_videos = self._fetch_videos
        marks = {kind: getattr(self._real, f"{kind}_token", None) for kind in MODALITIES}
        super().__init__({kind: (self._mark(kind, str(mark)),) for kind, mark in marks.items() if mark})

    def _mark(self, kind: Modality, token: str) -> str:
        """In older releases a processor may name the token that it repeats, not the one that it replaces."""
        rule = self._rules.get(kind)
        return rule.marks(kind)[0] if rule and token == rule.media_token(kind) else token

    def placeholder(self, kind: Modality) -> str:
        if kind not in self._marks:
            raise MediaError(f"{type(self._real).__name__} has no {kind} token. Choose another --processor")
        mark, rule = self._marks[kind][0], self._rules.get(kind)
        return rule.placeholder(kind).replace(rule.marks(kind)[0], mark) if rule else mark

    def expand(self, text: str, refs: Sequence[MediaRef], folder: str | None) -> Expanded:
        slots = self.match(text, refs)
        self._videos, self._notes = [], []
        parts, sources = [{"type": "text", "text": text}], []
        for _, _, ref in slots:
            with naming(ref):
                sources.append(self._resolver.resolve(ref, folder))
                parts.append({"type": ref.kind, ref.kind: self._input(ref, sources[-1])})
            self._notes += [(code, about(ref, message)) for code, message in sources[-1].notes]
        output = self._run(parts)
        ids = _plain(output["input_ids"])[0]
        extras = {name: _plain(output[name]) for name in _OUTPUTS if name in output}
        grids = {kind: iter(extras.get(f"{kind}_grid_thw", ())) for kind in MODALITIES}
        splices = []
        spans = self._spans(text, slots, output, ids)
        for (_, _, ref), source, (start, end, expansion) in zip(slots, sources, spans, strict=True):
            info = {"source": label(ref.source), **source.item.describe()}
            if grid := next(grids[ref.kind], None):
                info["grid"] = grid
            splices.append(Splice(start, end, ref.kind, expansion, 0, self._media_token(ref.kind), info))
        return Expanded(splices, self._notes, any(source.notes for source in sources), ids, extras)

    def _run(self, parts: list[dict[str, Any]]) -> Any:
        settings = self._settings
        if self._nests_settings:
            settings = {"processor_kwargs": settings | {"return_text_replacement_offsets": True}}
        try:
            return self._real.apply_chat_template(
                [{"role": "user", "content": parts}],
                chat_template=_VERBATIM,
                tokenize=True,
                return_dict=True,
                load_audio_from_video=self._sound,
                **settings,
            )
        except RecordError:
            raise
        except Exception as error:  # The real processor refuses, or crashes, in its own ways.
            cause = f"{type(error).__name__}: {describe(error)}"
            raise MediaError(f"{type(self._real).__name__} failed with {cause}") from error

    def _media_token(self, kind: Modality) -> str | None:
        mark, rule = self._marks[kind][0], self._rules.get(kind)
        return rule.media_token(kind) if rule and rule.marks(kind)[0] == mark else mark

    def _input(self, ref: MediaRef, media: SizedMedia) -> Any:
        if isinstance(media.item, Image):
            return decode_image(media)
        if isinstance(media.item, Audio):
            return decode_audio(media, getattr(_part(self._real, "audio"), "sampling_rate", 16_000))
        self._videos.append((ref, media))
        return media.content if isinstance(media.content, str) else f"video-{len(self._videos)}"

    def _fetch_videos(self, names: Any, sample_indices_fn: Callable[..., Any] | None = None) -> list[Any]:
        from transformers.video_utils import VideoMetadata

        arrays, described = [], []
        for ref, media in self._videos:
            video = media.item
            assert isinstance(video, Video)
            seconds = video.seconds if video.fps else None
            metadata = VideoMetadata(video.frames, video.fps, video.width, video.height, seconds)
            wanted = list(range(video.frames))
            if sample_indices_fn and video.fps and video.kept is None:
                wanted = _plain(sample_indices_fn(metadata=metadata))
            metadata.frames_indices = [index for index in wanted if index < video.frames]
            if len(metadata.frames_indices) < len(wanted):
                self._notes.append(("processor_crash", about(ref, "sampling runs past the last frame")))
            arrays.append(decode_frames(media, metadata.frames_indices))
            described.append(metadata)
        return [arrays, described]

    def _add_sound_tracks(self, videos: Any, audio: Any, audio_from_video_indices: Any) -> tuple[Any, Any]:
        """The sample's clips with each video's track among them, and where each video's track is."""
        rate, standalone = _part(self._real, "audio").sampling_rate, iter(audio or ())
        clips: list[Any] = []
        tracks: list[int | None] = [None] * len(self._videos)
        for index in audio_from_video_indices:
            if index is None:
                clips.append(next(standalone))
            elif isinstance(video := (media := self._videos[index][1]).item, Video) and video.sound:
                tracks[index] = len(clips)
                clips.append(decode_audio(media._replace(item=video.sound), rate))
        return clips or None, tracks

    def _spans(self, text: str, slots: list[Slot], output: Any, ids: list[int]) -> list[tuple[int, int, str]]:
        """What the processor put in each placeholder's place."""
        told = (output.get("text_replacement_offsets") or [[]])[0]
        if len(told) == len(slots):
            return [(each["span"][0], each["span"][1], each["replacement"]) for each in told]
        return align(text, slots, self._real.tokenizer.decode(ids, clean_up_tokenization_spaces=False))


def align(text: str, slots: list[Slot], expanded: str) -> list[tuple[int, int, str]]:
    """For a processor that does not say: an expansion is what stands between the prompt's own pieces.

    The first of adjacent placeholders gets what they became together. If the prompt's text was changed,
    the placeholders stay as they are; the total is the real processor's either way.
    """
    unchanged = [(start, end, text[start:end]) for start, end, _ in slots]
    head, tail = text[: slots[0].start], text[slots[-1].end :]
    at, stop = expanded.find(head), expanded.rfind(tail)
    if at < 0 or stop < at + len(head):
        return unchanged
    at += len(head)
    spans: list[tuple[int, int, str]] = []
    first = 0
    for index, slot in enumerate(slots):
        last = index + 1 == len(slots)
        gap = "" if last else text[slot.end : slots[index + 1].start]
        if gap or last:
            end = stop if last else expanded.find(gap, at, stop)
            if end < 0:
                return unchanged
            spans += [
                (s.start, s.end, "" if i else expanded[at:end])
                for i, s in enumerate(slots[first : index + 1])
            ]
            at, first = end + len(gap), index + 1
    return spans
