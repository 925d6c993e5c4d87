"""Audio models with Whisper's encoder, which halves the frames of a spectrogram."""

import math

from tokstat.conversation import Modality
from tokstat.media.config import ModelConfig
from tokstat.media.items import Audio, ItemFinding, MediaError
from tokstat.media.processor import Expansion, Place, Processor
from tokstat.media.sampling import at_rate
from tokstat.media.settings import NUMBER, ProcessorArgs, optional

WHISPER: ProcessorArgs = {"sampling_rate": 16_000, "hop_length": 160, "chunk_length": 30}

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


def encoded_frames(audio: Audio, settings: ProcessorArgs) -> tuple[int, tuple[ItemFinding, ...]]:
    """How many frames leave the encoder."""
    rate, seconds = settings["sampling_rate"], settings["chunk_length"]
    samples, notes = at_rate(audio, rate, seconds * rate)
    frames = min(math.ceil(samples / settings["hop_length"]), seconds * rate // settings["hop_length"])
    return math.ceil(frames / 2), notes


class Qwen2Audio(Processor):
    defaults = {"audio": WHISPER}
    default_tokens = {
        "audio_bos_token": "<|audio_bos|>",
        "audio_token": "<|AUDIO|>",
        "audio_eos_token": "<|audio_eos|>",
    }
    wrappers = {"audio": ("{audio_bos_token}", "{audio_eos_token}")}
    template_wraps = True
    chat_template = _QWEN_TEMPLATE

    def audio(self, audio: Audio, place: Place) -> Expansion:
        frames, notes = encoded_frames(audio, self.settings["audio"])
        return self.copies("audio", frames // 2, notes=notes)


class Borealis(Processor):
    defaults = {"audio": WHISPER | {"downsample_factor": 4}}
    shared = ("downsample_factor",)
    default_tokens = {"audio_token": "<|AUDIO|>", "marker": "<|start_of_audio|>"}
    wrappers = {"audio": ("{marker}", "{marker}")}
    asks_tokenizer = False

    def audio(self, audio: Audio, place: Place) -> Expansion:
        settings = self.settings["audio"]
        frames, notes = encoded_frames(audio, settings)
        return self.copies("audio", frames // settings["downsample_factor"], notes=notes)


class Voxtral(Processor):
    defaults = {
        "audio": {"sampling_rate": 16_000, "frame_rate": 12.5, "chunk_length_s": 30.0}
        | {"hop_length": 160, "window_size": 400}
    }
    default_tokens = {"audio_token": "[AUDIO]", "marker": "[BEGIN_AUDIO]"}
    wrappers = {"audio": ("{marker}", "")}
    asks_tokenizer = False
    resamples_audio = True
    checks = {"chunk_length_s": optional(NUMBER)}

    def from_config(self, kind: Modality, config: ModelConfig) -> ProcessorArgs:
        """The settings that decide the count are the tokenizer's, not the feature extractor's."""
        audio = config.file("tekken.json").get("audio")
        if not isinstance(audio, dict):
            return {}
        found = {"chunk_length_s": None} | audio | (audio.get("audio_encoding_config") or {})
        return {name: found[name] for name in self.defaults[kind] if name in found}

    def audio(self, audio: Audio, place: Place) -> Expansion:
        settings = self.settings["audio"]
        rate, hop = settings["sampling_rate"], settings["hop_length"]
        samples = int(audio.samples * rate / audio.sample_rate + 0.5)
        if not samples:
            raise MediaError("the audio has no samples")
        if chunk := int((settings["chunk_length_s"] or 0) * rate):
            samples = math.ceil(samples / chunk) * chunk
        frames_per_token = max(1, int(rate // settings["frame_rate"] / hop))
        frames = max(samples, settings["window_size"]) // hop
        return self.copies("audio", math.ceil(frames / frames_per_token))
