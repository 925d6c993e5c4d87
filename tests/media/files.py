"""Generated media, and a short way to a worker's expander."""

import pickle
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tokstat.conversation import MediaRef
from tokstat.media.pipeline import plan_media
from tokstat.settings import CounterSettings


def plan(processor=None, args=None, *, folder=None, tokens=None, openai_model=None, trust=False, **options):
    folder, unfetched = folder and str(folder), options.pop("unfetched", ())
    return plan_media(
        CounterSettings(processor=processor, processor_args=args, trust_remote_code=trust, **options),
        model=folder,
        folder=folder,
        tokenizer_tokens=tokens or {},
        openai_model=openai_model,
        unfetched=unfetched,
    )


def expander(*args, **options):
    return pickle.loads(pickle.dumps(plan(*args, **options))).open()


def expand_one(opened, kind, source=None, folder=None, **stated):
    ref = MediaRef(kind, str(source) if isinstance(source, Path) else source, **stated)
    return opened.expand(opened.placeholder(kind), [ref], folder and str(folder))


def spliced(text, expanded):
    for splice in reversed(expanded.splices):
        text = text[: splice.start] + splice.text + text[splice.end :]
    return text


def write_image(path, width, height, orientation=None, **options):
    picture = Image.linear_gradient("L").resize((width, height)).convert("RGB")
    if orientation:
        options["exif"] = picture.getexif()
        options["exif"][0x0112] = orientation
    picture.save(path, **options)
    return path


def write_video(
    path, width=64, height=48, frames=30, fps=10, codec="mpeg4", hidden=0, options=None, rotation=0, samples=0
):
    """The first `hidden` frames lie before time zero, which an mp4 records as an edit list.

    `samples` is the length of a sound track at 16 kHz.
    """
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=Fraction(fps))
        track = samples and container.add_stream("pcm_s16le", rate=16_000, layout="mono")
        if rotation:
            stream.set_display_rotation(rotation)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        for index in range(frames):
            pixels = np.full((height, width, 3), index * 5 % 256, np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = index
            _mux(container, stream.encode(frame), hidden)
        _mux(container, stream.encode(None), hidden)
        if samples:
            _encode_sound(container, track, samples, 16_000, "mono")
    return path


def _mux(container, packets, hidden):
    for packet in packets:
        packet.pts, packet.dts = packet.pts - hidden, packet.dts - hidden
        container.mux(packet)


def sound(samples, channels=1):
    """Silence and then noise, so that a variable bitrate varies."""
    wave = np.random.default_rng(0).uniform(-0.5, 0.5, (samples, channels)).astype(np.float32)
    wave[: samples // 2] = 0
    return wave


def write_audio(path, samples, rate, codec, channels=1, options=None, codec_options=None):
    layout = "stereo" if channels == 2 else "mono"
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout, options=codec_options)
        _encode_sound(container, stream, samples, rate, layout)
    return path


def _encode_sound(container, stream, samples, rate, layout):
    wave = sound(samples, 2 if layout == "stereo" else 1).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(wave, format="flt", layout=layout)
    frame.sample_rate, frame.pts = rate, 0
    container.mux(stream.encode(frame) + stream.encode(None))


def decoded_frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
