"""Find the size of a record's media: in its file, else in the record, else in what the user assumes."""

import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from tokstat.conversation import MediaRef, Modality
from tokstat.errors import TokstatError
from tokstat.media.items import Audio, Image, Item, ItemFinding, MediaError, Video
from tokstat.media.locate import Absent, Content, label, locate
from tokstat.media.probe import Header, probe_audio, probe_image, probe_video

_FLAGS = {"image": "--assume-image-size", "video": "--assume-video-size", "audio": "--assume-audio-seconds"}
_CACHED_FILES = 65_536


@dataclass(frozen=True)
class Assumptions:
    """The sizes to take for URLs and absent files."""

    image: Image | None = None
    video: Video | None = None
    audio: Audio | None = None

    @classmethod
    def parse(cls, image: str | None, video: str | None, audio: float | None) -> "Assumptions":
        size = r"(\d{1,6})[x×](\d{1,6})"
        found = cls()
        try:
            if image is not None:
                flag, form, given = _FLAGS["image"], "WIDTHxHEIGHT, as in 1280x720", image
                width, height = _fields(size, image)
                found = replace(found, image=Image(int(width), int(height)))
            if video is not None:
                flag, form, given = _FLAGS["video"], "WIDTHxHEIGHTxFRAMES@FPS, as in 1280x720x300@30", video
                width, height, frames, fps = _fields(size + r"[x×](\d{1,9})@([\d.]+)", video)
                found = replace(found, video=Video(int(width), int(height), int(frames), float(fps)))
            if audio is not None:
                flag, form, given = _FLAGS["audio"], "a positive number of seconds", str(audio)
                found = replace(found, audio=_lasting(audio))
        except (MediaError, ValueError) as error:
            raise TokstatError(f"{flag} takes {form}, not {given!r}.") from error
        return found


def _fields(pattern: str, text: str) -> tuple[str, ...]:
    if match := re.fullmatch(pattern, text.strip().lower()):
        return match.groups()
    raise ValueError(text)


def _lasting(seconds: float, rate: int = 16_000) -> Audio:
    if not 0 < seconds < 1e9:
        raise MediaError(f"the duration must be a positive number of seconds, not {seconds!r}")
    return Audio(math.ceil(round(seconds * rate, 6)), rate)


def _stated(ref: MediaRef) -> Item | None:
    """The item as the record describes it, if it says enough."""
    if ref.kind == "audio":
        if ref.samples is not None and ref.sample_rate is not None:
            return Audio(ref.samples, ref.sample_rate)
        return None if ref.duration is None else _lasting(ref.duration)
    if ref.width is None or ref.height is None:
        return None
    if ref.kind == "image":
        return Image(ref.width, ref.height)
    frames = len(ref.source) if isinstance(ref.source, tuple) else ref.frames
    if frames is None and ref.duration and ref.fps and math.isfinite(ref.duration * ref.fps):
        frames = round(ref.duration * ref.fps)
    if frames is None:
        return None
    return Video(ref.width, ref.height, frames, ref.fps or (frames / ref.duration if ref.duration else None))


class SizedMedia(NamedTuple):
    item: Item
    content: Content | tuple[Content, ...] | None = None
    """What was opened, if anything."""
    header: Header | None = None
    notes: tuple[ItemFinding, ...] = ()


class Resolver:
    def __init__(
        self, root: str | None, assumed: Assumptions, upright: tuple[Modality, ...], sound: bool = False
    ) -> None:
        """`upright` has the kinds whose rotation is applied. With `sound`, videos come with their tracks."""
        self._root, self._assumed, self._upright, self._sound = root, assumed, upright, sound
        self._probe_file = lru_cache(_CACHED_FILES)(self._probe_now)
        self._probe_bytes = lru_cache(4)(self._probe_now)  # The keys are whole files.

    def _probe_now(self, kind: Modality, content: Content) -> SizedMedia:
        if kind == "video":
            video, header = probe_video(content, kind in self._upright, self._sound)
            return SizedMedia(video, content, header)
        item = probe_image(content, kind in self._upright) if kind == "image" else probe_audio(content)
        return SizedMedia(item, content)

    def _probe(self, kind: Modality, content: Content) -> SizedMedia:
        return (self._probe_file if isinstance(content, str) else self._probe_bytes)(kind, content)

    def resolve(self, ref: MediaRef, folder: str | None, sized: bool = True) -> SizedMedia:
        """The file's size wins over a size in the record. Unless `sized`, any size will do for a URL."""
        if isinstance(ref.source, tuple):
            found = self._frames(ref, ref.source, folder)
        elif ref.source is None:
            found = Absent("the record gives neither a source nor a full size")
        elif isinstance(content := locate(ref.source, self._root, folder), Absent):
            found = content
        else:
            found = self._probe(ref.kind, content)
        if isinstance(found, Absent):
            found = self._without_file(ref, found, sized)
            if self._sound and isinstance(video := found.item, Video) and video.fps and video.kept is None:
                note = ("assumed_media", "without its file, it is assumed to have sound throughout")
                found = SizedMedia(replace(video, sound=_lasting(video.seconds)), notes=(*found.notes, note))
        if ref.detail and isinstance(found.item, Image):
            return found._replace(item=replace(found.item, detail=ref.detail))
        return found

    def _without_file(self, ref: MediaRef, absent: Absent, sized: bool) -> SizedMedia:
        if stated := _stated(ref):
            if isinstance(stated, Video) and isinstance(ref.source, tuple):
                stated = replace(stated, kept=tuple(range(stated.frames)))
            return SizedMedia(stated)
        item, flag = getattr(self._assumed, ref.kind), _FLAGS[ref.kind]
        if isinstance(ref.source, tuple):
            frame, flag = self._assumed.video or self._assumed.image, _FLAGS["image"]
            item = frame and _from_frames(frame, len(ref.source), ref.fps)
        if item is None and not sized and isinstance(ref.source, str) and "://" in ref.source:
            return SizedMedia(Image(512, 512))
        if item is None:
            fix = "" if ref.source is None else "point --media-root at a local copy, or "
            raise MediaError(f"{absent.reason}. To count it, {fix}pass {flag} for an estimate")
        return SizedMedia(item, notes=(("assumed_media", f"its size is assumed, because {absent.reason}"),))

    def _frames(self, ref: MediaRef, sources: tuple[Content, ...], folder: str | None) -> SizedMedia | Absent:
        if ref.kind != "video" or not sources:
            raise MediaError("a list of frames must belong to a video and hold at least one frame")
        contents, sizes = [], set()
        for source in sources:
            try:
                content = locate(source, self._root, folder)
                if isinstance(content, Absent):
                    return content
                frame = self._probe("image", content).item
            except MediaError as error:
                raise MediaError(f"frame {label(source)}: {error}") from error
            contents.append(content)
            sizes.add(frame)
        if len(sizes) > 1:
            raise MediaError("the frames differ in size")
        assert isinstance(frame, Image)
        return SizedMedia(_from_frames(frame, len(contents), ref.fps), tuple(contents))


def _from_frames(frame: Image | Video, count: int, fps: float | None) -> Video:
    """Listed frames were sampled when the dataset was made, so all are kept."""
    return Video(frame.width, frame.height, count, fps, kept=tuple(range(count)))
