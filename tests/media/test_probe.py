"""Awkward files against what decoding them gives."""

import math
import socket
from fractions import Fraction

import av
import pytest
import soundfile
from PIL import Image as Pillow
from PIL import ImageOps

from tests.media.files import (
    decoded_frames,
    expand_one,
    expander,
    sound,
    write_audio,
    write_image,
    write_video,
)
from tokstat.media import Audio, Image, MediaError, Video
from tokstat.media.probe import probe_audio, probe_image, probe_video


def upright_size(path):
    with Pillow.open(path) as picture:
        return ImageOps.exif_transpose(picture).size


@pytest.mark.parametrize("orientation", [None, 1, 3, 5, 6, 8])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
def test_images_have_their_upright_size(tmp_path, suffix, orientation):
    path = write_image(tmp_path / f"a.{suffix}", 90, 40, orientation)
    assert upright_size(path) == ((40, 90) if (orientation or 1) > 4 else (90, 40))
    assert probe_image(str(path)) == probe_image(path.read_bytes()) == Image(*upright_size(path))


def test_exif_after_the_pixels_of_a_png(tmp_path):
    data = write_image(path := tmp_path / "a.png", 90, 40, 6).read_bytes()
    start = data.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(data[start : start + 4])
    path.write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert probe_image(str(path)) == Image(*upright_size(path)) == Image(40, 90)


def test_a_trailer_or_damaged_exif_does_not_spoil_a_jpeg(tmp_path):
    path = write_image(tmp_path / "a.jpg", 90, 40, exif=b"Exif\0\0not really")
    assert probe_image(path.read_bytes() + bytes(5000)) == Image(90, 40)


VIDEOS = {
    "plain.mp4": {"codec": "libx264"},
    "ntsc.mp4": {"fps": Fraction(30000, 1001)},
    "a.mkv": {"codec": "libx264"},
    "a.webm": {"codec": "libvpx-vp9"},
    "a.avi": {},
    "a.ts": {"codec": "libx264"},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "trimmed.mp4": {"codec": "libx264", "hidden": 7},
}


@pytest.mark.parametrize("name", VIDEOS)
def test_videos_have_their_decoded_length(tmp_path, name):
    path = write_video(tmp_path / name, **VIDEOS[name])
    frames = len(decoded_frames(path))
    assert frames == 30 - VIDEOS[name].get("hidden", 0)
    video, header = probe_video(str(path))
    assert (
        video
        == probe_video(path.read_bytes())[0]
        == Video(64, 48, frames, float(VIDEOS[name].get("fps", 10)))
    )
    assert (header.frames == frames) == (name in ("plain.mp4", "ntsc.mp4", "a.avi"))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3", "a.aiff"])
@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (44_100, 2)])
def test_audio_has_the_length_that_soundfile_reads(tmp_path, name, rate, channels):
    soundfile.write(path := tmp_path / name, sound(70_001, channels), rate)
    assert probe_audio(str(path)) == Audio(len(soundfile.read(path)[0]), rate)


def test_a_wav_cut_short_has_the_samples_that_are_left(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sound(50_000), 16_000)
    path.write_bytes(path.read_bytes()[:30_044])
    assert probe_audio(str(path)).samples == len(soundfile.read(path)[0]) == 15_000


def test_a_variable_bitrate_mp3_without_a_length(tmp_path):
    variable = {"flags": "+qscale", "global_quality": "236"}
    path = write_audio(tmp_path / "a.mp3", 132_300, 44_100, "libmp3lame", 2, {"write_xing": "0"}, variable)
    with av.open(str(path)) as container:
        assert container.duration / 1e6 > 4  # The header's guess at 3 seconds.
    # Without the header, the encoder's delay and padding are decoded too.
    assert 132_300 <= probe_audio(str(path)).samples <= 132_300 + 2 * 1152


def test_an_m4a_has_its_decoded_length(tmp_path):
    path = write_audio(tmp_path / "a.m4a", 100_000, 44_100, "aac", 2)
    with av.open(str(path)) as container:
        samples = sum(frame.to_ndarray().shape[1] for frame in container.decode(audio=0))
    assert 100_000 <= samples < 101_024
    assert probe_audio(str(path)) == Audio(samples, 44_100)


def test_a_file_is_resampled_without_a_warning(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sound(44_100 * 2, 2), 44_100)
    expanded = expand_one(expander("qwen2_audio"), "audio", path)
    assert (expanded.splices[0].info["media_tokens"], expanded.notes) == (2 * 25, [])
    assert math.isclose(expanded.splices[0].info["seconds"], 2)


@pytest.mark.parametrize("probe", [probe_image, probe_video, probe_audio])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not Found</html>" * 20, "not readable"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
)
def test_what_is_no_media_is_refused_with_the_cause(probe, data, cause):
    with pytest.raises(MediaError, match=cause):
        probe(data)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_an_image_cut_short_is_refused(tmp_path, suffix):
    data = write_image(tmp_path / f"a.{suffix}", 900, 900).read_bytes()
    with pytest.raises(MediaError, match="not readable as an image"):
        probe_image(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_a_video_cut_short_is_refused(tmp_path, options):
    data = write_video(tmp_path / "a.mp4", 320, 240, options=options).read_bytes()
    with pytest.raises(MediaError):
        probe_video(data[: len(data) * 3 // 4])


def test_a_file_of_another_modality_is_refused(tmp_path):
    with pytest.raises(MediaError, match="no audio stream"):
        probe_audio(str(write_video(tmp_path / "a.mp4")))


PLAYLISTS = {
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{target}\n#EXT-X-ENDLIST\n",
    "hls.mp4": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{target}\n#EXT-X-ENDLIST\n",
    "concat.mp4": "ffconcat version 1.0\nfile {target}\n",
}


@pytest.fixture
def listener():
    """A server of our own that nothing should call. A caller would wait in its backlog."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield f"http://127.0.0.1:{server.getsockname()[1]}/clip.ts"
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_is_never_followed(tmp_path, listener, name):
    write_video(tmp_path / "clip.ts", codec="libx264")
    for target in (listener, "clip.ts"):
        (tmp_path / name).write_text(PLAYLISTS[name].format(target=target))
        for probe in (probe_video, probe_audio):
            with pytest.raises(MediaError, match="self-contained"):
                probe(str(tmp_path / name))


@pytest.mark.parametrize(
    ("family", "kind"), [("opencua", "image"), ("opencua", "video"), ("borealis", "audio")]
)
def test_a_url_is_never_fetched(listener, family, kind):
    for source, folder in ((listener, None), ("clip.ts", listener.removesuffix("/clip.ts"))):
        with pytest.raises(MediaError, match=f"never fetches.*--assume-{kind}"):
            expand_one(expander(family), kind, source, folder)


def test_a_tag_that_is_not_utf8(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "a.wav", "w", 16000, 1) as file:
        file.title = "caf?"
        file.write([0.0] * 1234)
    assert probe_audio(path.read_bytes().replace(b"caf?", b"caf\xe9")) == Audio(1234, 16000)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("rotation", "size"), [(90, [48, 64]), (-90, [48, 64]), (180, [64, 48])])
def test_a_video_is_rotated_by_those_who_decode_it_with_torchcodec(tmp_path, name, rotation, size):
    path = write_video(tmp_path / name, 64, 48, frames=8, codec="libx264", rotation=rotation)
    for preset, expected in (("hf", size), ("qwen-vl-utils", size), ("llama-factory", [64, 48])):
        info = expand_one(expander("qwen2_5_vl", media_preset=preset), "video", path).splices[0].info
        assert (info["size"], info["source_frames"]) == (expected, 8)
