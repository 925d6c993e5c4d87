import base64
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.formats.contract import checked
from tests.formats.shapes import say
from tokstat.conversation import MediaRef
from tokstat.formats import make_parser

PNG = b"\x89PNG\r\n\x1a\n and so on"
BASE64 = base64.b64encode(PNG).decode()
URI = f"data:image/png;base64,{BASE64}"
PICTURE = Image.new("RGB", (30, 20))


def read(content, **columns):
    return checked(make_parser(), {"messages": [say("user", content)], **columns})


def text(said):
    return {"type": "text", "text": said}


@pytest.mark.parametrize(
    ("part", "ref"),
    [
        (
            {"type": "image_url", "image_url": {"url": URI, "detail": "low"}},
            MediaRef("image", URI, detail="low"),
        ),
        (
            {"type": "input_image", "image_url": "a.png", "detail": "high"},
            MediaRef("image", "a.png", detail="high"),
        ),
        ({"type": "image", "image": "a.png", "text": None}, MediaRef("image", "a.png")),
        ({"type": "image", "path": "a.png", "width": 3, "height": 2}, MediaRef("image", "a.png", 3, 2)),
        (
            {"type": "image_url", "image_url": {"url": "a.png", "image_wh": [3, 2]}},
            MediaRef("image", "a.png", 3, 2),
        ),
        ({"type": "image", "source": {"type": "base64", "data": BASE64}}, MediaRef("image", PNG)),
        ({"type": "image", "source": {"type": "url", "url": "a.png"}}, MediaRef("image", "a.png")),
        ({"type": "image"}, MediaRef("image")),
        ({"type": "video_url", "value": "a.mp4"}, MediaRef("video", "a.mp4")),
        ({"type": "video", "video": "a.mp4", "fps": 1, "num_frames": 8}, MediaRef("video", "a.mp4")),
        (
            {"type": "video", "video": ["1.jpg", "2.jpg"], "fps": 4},
            MediaRef("video", ("1.jpg", "2.jpg"), fps=4),
        ),
        (
            {
                "type": "video",
                "video": {"url": "a", "image_wh": [3, 2], "origin_video_length": 9, "origin_fps": 2.5},
            },
            MediaRef("video", "a", 3, 2, frames=9, fps=2.5),
        ),
        (
            {"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}},
            MediaRef("audio", b"ABC"),
        ),
        ({"inlineData": {"mimeType": "audio/wav", "data": "QUJD"}}, MediaRef("audio", b"ABC")),
        ({"file_data": {"mime_type": "video/mp4", "file_uri": "gs://a/b"}}, MediaRef("video", "gs://a/b")),
        ({"image": {"format": "png", "source": {"bytes": BASE64}}}, MediaRef("image", PNG)),
        ({"video": {"source": {"s3Location": {"uri": "s3://a/b"}}}}, MediaRef("video", "s3://a/b")),
    ],
)
def test_parts(part, ref):
    conversation = read([text("a"), part])
    assert conversation.messages == [say("user", [text("a"), {"type": ref.kind}])]
    assert [replace(found, options=()) for found in conversation.media] == [ref]


def test_a_part_keeps_its_own_sampling_options():
    part = {"type": "video", "video": "a.mp4", "fps": 2, "max_pixels": 9, "nframes": None}
    options = (("max_pixels", 9), ("fps", 2))
    assert read([part]).media == (MediaRef("video", "a.mp4", options=options),)
    assert read([part | {"video": None}], videos=["a.mp4"]).media[0].options == options


@pytest.mark.parametrize(
    ("columns", "refs"),
    [
        ({"image": BASE64}, [MediaRef("image", PNG)]),
        ({"image": "/9j/photo.jpg"}, [MediaRef("image", "/9j/photo.jpg")]),
        ({"image": {"bytes": PNG, "path": "a.png"}}, [MediaRef("image", PNG)]),
        ({"images": [{"bytes": None, "path": "a.png"}]}, [MediaRef("image", "a.png")]),
        ({"images": '["a", "b"]'}, [MediaRef("image", "a"), MediaRef("image", "b")]),
        ({"image": "a", "width": "3", "height": "2"}, [MediaRef("image", "a", 3, 2)]),
        (
            {"image": ["a", "b"], "width_list": [3, 5], "height_list": [2, 4]},
            [MediaRef("image", "a", 3, 2), MediaRef("image", "b", 5, 4)],
        ),
        ({"image": ["a", "b"], "width": 3, "height": 2}, [MediaRef("image", "a"), MediaRef("image", "b")]),
        ({"video": ["1.jpg", "2.jpg"]}, [MediaRef("video", ("1.jpg", "2.jpg"))]),
        ({"video": ["1.mp4", "2.mp4"]}, [MediaRef("video", "1.mp4"), MediaRef("video", "2.mp4")]),
        ({"videos": [["1.jpg", "2.jpg"]]}, [MediaRef("video", ("1.jpg", "2.jpg"))]),
        (
            {"audio": {"array": [0.0] * 5, "sampling_rate": 8000}},
            [MediaRef("audio", samples=5, sample_rate=8000)],
        ),
        (
            {"audio": {"array": np.zeros((2, 5)), "sampling_rate": 8000}},
            [MediaRef("audio", samples=5, sample_rate=8000)],
        ),
        ({"image": "", "videos": [], "audio": None}, []),
    ],
)
def test_columns_without_markers_only_fill_media(columns, refs):
    conversation = read("<pixel>What?", **columns)
    assert (conversation.messages, list(conversation.media)) == ([say("user", "<pixel>What?")], refs)


def test_pillow_images_give_their_size():
    record = {"prompt": "<image><video>", "image": PICTURE, "video": [PICTURE] * 4}
    assert make_parser()(record).media == (
        MediaRef("image", None, 30, 20),
        MediaRef("video", None, 30, 20, 4),
    )


def test_markers_split_only_for_columns_that_exist():
    conversation = read("<video> a <audio>\n<image><image>", images=["1", "2"], videos=["3"])
    parts = [{"type": "video"}, text(" a <audio>\n"), {"type": "image"}, {"type": "image"}]
    assert conversation.messages == [say("user", parts)]
    assert [ref.source for ref in conversation.media] == ["3", "1", "2"]


def test_parts_without_a_source_are_filled_in_order():
    parts = [{"type": "image", "detail": "low"}, {"type": "image", "url": "own"}, {"type": "image"}]
    expected = MediaRef("image", "1", detail="low"), MediaRef("image", "own"), MediaRef("image", "2")
    assert read(parts, images=["1", "2"]).media == expected


def test_a_column_that_repeats_the_parts_adds_nothing():
    assert read([{"type": "image", "url": "a"}], images=["a"]).media == (MediaRef("image", "a"),)


def test_both_sides_of_a_pair_have_the_media():
    pair = checked(make_parser(), {"prompt": "<image>?", "chosen": "a", "rejected": "b", "images": ["1"]})
    assert pair.chosen.media == pair.rejected.media == (MediaRef("image", "1"),)


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        ("<image><image>", {"image": "a"}, "2 image placeholders, but the image column has 1 item"),
        ("<image>", {"images": ["a", "b"]}, "1 image placeholder, but the image column has 2 items"),
        ("<audio>", {"audios": []}, "has 0 items"),
        ("<image>", {"images": [None]}, "one image is null"),
        ("<image>", {"image": {"name": "a"}}, "it has the key 'name'"),
        ([{"type": "image", "source": {"data": "not base64!"}}], {}, "not valid base64"),
    ],
)
def test_media_errors(content, columns, cause):
    error = read(content, **columns)
    assert error.code == "media_error" and cause in str(error)
