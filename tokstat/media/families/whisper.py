"""Audio models with Whisper's encoder, which halves the frames of a spectrogram."""

import math
from dataclasses import replace
from typing import ClassVar

from tokstat.conversation import Modality, Note
from tokstat.media.items import Audio
from tokstat.media.processor import Expansion, Place, Processor
from tokstat.media.sampling import crash
from tokstat.media.settings import Settings

_WHISPER: Settings = {"sampling_rate": 16_000, "hop_length": 160, "chunk_length": 30}

# What Qwen2-Audio's processor renders for a model that has no template.
_QWEN_TEMPLATE = """\
{%- set clips = namespace(seen=0) -%}
{%- if messages and messages[0]['role'] != 'system' -%}
  {{- '<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' -}}
{%- endif -%}
{%- for turn in messages -%}
  {{- '<|im_start|>' + turn['role'] + '\\n' -}}
  {%- if turn['content'] is string -%}
    {{- turn['content'] -}}
  {%- else -%}
    {%- for part in turn['content'] -%}
      {%- if part['type'] == 'audio' -%}
        {%- set clips.seen = clips.seen + 1 -%}
        {{- 'Audio ' ~ clips.seen ~ ': <|audio_bos|><|AUDIO|><|audio_eos|>\\n' -}}
      {%- elif 'text' in part -%}
        {{- part['text'] -}}
      {%- endif -%}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' -}}
"""


def _encoded(audio: Audio, settings: Settings) -> tuple[int, tuple[Note, ...]]:
    """How many frames leave the encoder."""
    rate, seconds = settings["sampling_rate"], settings["chunk_length"]
    notes: tuple[Note, ...] = ()
    if audio.sample_rate != rate:
        notes += crash(f"the audio is at {audio.sample_rate:,} Hz; counted as resampled to {rate:,} Hz")
    samples = audio.resampled(rate).samples
    if samples > seconds * rate:
        notes += (("media_truncated", f"only the first {seconds} s of {audio.seconds:.1f} s are heard"),)
    frames = min(math.ceil(samples / settings["hop_length"]), seconds * rate // settings["hop_length"])
    return math.ceil(frames / 2), notes


class Qwen2Audio(Processor):
    defaults: ClassVar[dict[Modality, Settings]] = {"audio": _WHISPER}
    default_tokens: ClassVar[dict[str, str]] = {
        "audio_bos_token": "<|audio_bos|>",
        "audio_token": "<|AUDIO|>",
        "audio_eos_token": "<|audio_eos|>",
    }
    chat_template = _QWEN_TEMPLATE

    def placeholder(self, kind: Modality) -> str:
        return self.tokens["audio_bos_token"] + self.tokens["audio_token"] + self.tokens["audio_eos_token"]

    def audio(self, audio: Audio, place: Place) -> Expansion:
        frames, notes = _encoded(audio, self.settings["audio"])
        return self.copies("audio", frames // 2, notes=notes)


class Borealis(Processor):
    defaults: ClassVar[dict[Modality, Settings]] = {"audio": _WHISPER | {"downsample_factor": 4}}
    shared = ("downsample_factor",)
    default_tokens: ClassVar[dict[str, str]] = {"audio_token": "<|AUDIO|>", "marker": "<|start_of_audio|>"}
    asks_tokenizer = False

    def audio(self, audio: Audio, place: Place) -> Expansion:
        settings, marker = self.settings["audio"], self.tokens["marker"]
        frames, notes = _encoded(audio, settings)
        bare = self.copies("audio", frames // settings["downsample_factor"], notes=notes)
        return replace(bare, text=marker + bare.text + marker)
