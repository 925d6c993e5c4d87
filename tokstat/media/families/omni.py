"""Qwen's Omni models: Qwen2-VL's pictures, Whisper's spectrogram, and a video interleaved with its audio."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, ClassVar

from tokstat.media.families.qwen import Qwen2VL
from tokstat.media.families.squares import area, squares
from tokstat.media.families.whisper import WHISPER, encoded_frames
from tokstat.media.items import Audio, Item, ItemFinding, MediaError, Video
from tokstat.media.processor import Expansion, Place, bounded
from tokstat.media.sampling import UNSAMPLED, at_rate
from tokstat.media.settings import SOUND_TRACK, ProcessorArgs, matching

_WEAVING: ProcessorArgs = dict.fromkeys(SOUND_TRACK, False) | {"seconds_per_chunk": 2.0}
_PICTURE = ("{vision_bos_token}", "{vision_eos_token}")
_HALF_WINDOW = 200


class Qwen25Omni(Qwen2VL):
    defaults = {
        "image": Qwen2VL.defaults["image"],
        "video": Qwen2VL.defaults["video"]
        | area(100_352, 602_112)
        | _WEAVING
        | {"position_id_per_seconds": 25.0},
        "audio": WHISPER | {"chunk_length": 300},
    }
    implied = {
        "image": Qwen2VL.implied["image"],
        "video": UNSAMPLED,
        "audio": WHISPER,
    }
    default_tokens = {
        "image_token": "<|IMAGE|>",
        "video_token": "<|VIDEO|>",
        "audio_token": "<|AUDIO|>",
        "vision_bos_token": "<|vision_bos|>",
        "vision_eos_token": "<|vision_eos|>",
        "audio_bos_token": "<|audio_bos|>",
        "audio_eos_token": "<|audio_eos|>",
    }
    wrappers = {"image": _PICTURE, "video": _PICTURE, "audio": ("{audio_bos_token}", "{audio_eos_token}")}
    ignored = (*_WEAVING, "position_id_per_seconds", "video.size", "video.min_pixels", "video.max_pixels")
    usual_fps: ClassVar[float] = 2.0
    """The rate by which frames are timed against the sound, unless the call names one."""

    def __init__(self, name: str, settings: ProcessorArgs | None = None, **sources: Any) -> None:
        super().__init__(name, settings, **sources)
        given = settings or {}
        self._timing_fps = given.get("video.fps") or given.get("fps") or self.usual_fps

    @property
    def uses_sound_track(self) -> bool:
        return any(self.settings["video"][name] for name in SOUND_TRACK)

    def audio(self, audio: Audio, place: Place) -> Expansion:
        count, notes = self._audio_tokens(audio)
        return self.copies("audio", count, notes=notes)

    def _audio_tokens(self, audio: Audio) -> tuple[int, tuple[ItemFinding, ...]]:
        frames, notes = encoded_frames(audio, self.settings["audio"])
        return frames // 2, notes

    def video(self, video: Video, place: Place) -> Expansion:
        silent = super().video(video, place)
        if video.sound is None or not self.uses_sound_track:
            return silent
        assert silent.grid_thw
        settings, tokens, steps = self.settings["video"], self.tokens, silent.grid_thw[0]
        count, notes = self._audio_tokens(video.sound)
        step_seconds = settings["temporal_patch_size"] / self._timing_fps
        times = (step * step_seconds * settings["position_id_per_seconds"] for step in range(steps))
        seen = (time for time in times for _ in range(silent.media_tokens // steps))
        woven = heapq.merge(
            ((turn, tokens["video_token"]) for turn in self._turns(seen)),
            ((turn, tokens["audio_token"]) for turn in self._turns(range(bounded(count)))),
            key=itemgetter(0),
        )
        text = self.wrap("audio", "".join(token for _, token in woven))
        return replace(silent, text=text, sound_tokens=count, notes=silent.notes + notes)

    def _turns(self, times: Iterable[float]) -> Iterator[float]:
        """For each token, the chunk that it goes in. Picture comes before sound within a chunk."""
        settings = self.settings["video"]
        length, chunk = int(settings["position_id_per_seconds"] * settings["seconds_per_chunk"]), 0
        for time in times:
            chunk += time >= (chunk + 1) * length
            yield chunk


class Qwen3Omni(Qwen25Omni):
    defaults = {
        "image": Qwen25Omni.defaults["image"] | {"patch_size": 16},
        "video": Qwen25Omni.defaults["video"]
        | squares(16, 131_072, 786_432)
        | {"position_id_per_seconds": 13.0},
        "audio": WHISPER | {"n_window": 50, "padding": "longest", "truncation": False},
    }
    implied = {
        "image": Qwen2VL.implied["image"] | {"patch_size": 14},
        "video": UNSAMPLED | {"patch_size": 14},
    }
    default_tokens = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "audio_token": "<|audio_pad|>",
        "vision_bos_token": "<|vision_start|>",
        "vision_eos_token": "<|vision_end|>",
        "audio_bos_token": "<|audio_start|>",
        "audio_eos_token": "<|audio_end|>",
    }
    checks = Qwen2VL.checks | {"padding": matching("longest|max_length", '"longest" or "max_length"')}
    ignored = (*Qwen25Omni.ignored, "padding", "truncation", "n_window")
    usual_fps = 1.0

    def batched(self, items: list[Item]) -> list[Item]:
        """A sample's clips are padded to the longest, which can complete a shorter one's last frame."""
        rate = self.settings["audio"]["sampling_rate"]
        clips = [item.sound if isinstance(item, Video) and self.uses_sound_track else item for item in items]
        longest = max((clip.resampled(rate).samples for clip in clips if isinstance(clip, Audio)), default=0)

        def padded(item: Item) -> Item:
            if isinstance(item, Video) and item.sound:
                return replace(item, sound=replace(item.sound, padded_to=longest))
            return replace(item, padded_to=longest) if isinstance(item, Audio) else item

        return list(map(padded, items))

    def _audio_tokens(self, audio: Audio) -> tuple[int, tuple[ItemFinding, ...]]:
        settings = self.settings["audio"]
        rate, hop = settings["sampling_rate"], settings["hop_length"]
        chunk = settings["chunk_length"] * rate
        samples, notes = at_rate(audio, rate, chunk if settings["truncation"] else None)
        padded = max(samples, chunk if settings["padding"] == "max_length" else audio.padded_to)
        if settings["truncation"]:
            padded = min(padded, chunk)
        if padded <= _HALF_WINDOW:
            raise MediaError(f"the processor needs more than {_HALF_WINDOW} samples, and gets {samples}")
        blocks, rest = divmod(min(math.ceil(samples / hop), padded // hop), 2 * settings["n_window"])
        return 13 * blocks + math.ceil(rest / 8), notes

    def _turns(self, times: Iterable[float]) -> Iterator[float]:
        return iter(times)
