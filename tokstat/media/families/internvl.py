"""InternVL: the grid of tiles that is nearest to the image's shape, and a thumbnail."""

from tokstat.conversation import Modality
from tokstat.media.geometry import closest_grid
from tokstat.media.items import Image, Video
from tokstat.media.limits import Limit, frame_limit, tile_limit
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.sampling import SAMPLING, UNSAMPLED, settled, stepped, wanted
from tokstat.media.settings import COUNT, FLAG, NUMBER, TILES, sized


class InternVL(Processor):
    defaults = {
        "image": {
            "size": {"height": 448, "width": 448},
            "crop_to_patches": True,
            "min_patches": 1,
            "max_patches": 12,
            "image_seq_length": 256,
        },
        "video": SAMPLING | {"initial_shift": True, "image_seq_length": 256},
    }
    implied = {
        "image": {"size": {"height": 384, "width": 384}},
        "video": UNSAMPLED,
    }
    shared = ("image_seq_length",)
    ignored = ("crop_to_patches",)
    default_tokens = {
        "start_image_token": "<img>",
        "context_image_token": "<IMG_CONTEXT>",
        "end_image_token": "</img>",
        "video_token": "<video>",
    }
    wrappers = {"image": ("{start_image_token}", "{end_image_token}")}
    counted_token = "context_image_token"
    checks = {
        "size": sized("height width"),
        "max_patches": TILES,
        "initial_shift": (
            lambda value: any(test(value) for test, _ in (FLAG, COUNT, NUMBER)),
            "true, false or a number of frames",
        ),
    }

    def marks(self, kind: Modality) -> tuple[str, ...]:
        return (self.tokens["video_token" if kind == "video" else "context_image_token"],)

    def limits(self) -> list[Limit]:
        return [tile_limit(self.settings["image"], "patches"), frame_limit(self.settings["video"])]

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        rows, columns = self._layout(image) if settings["crop_to_patches"] else (1, 1)
        views = rows * columns + (rows * columns > 1)
        return self.copies("image", views * settings["image_seq_length"], tiles=(rows, columns))

    def _layout(self, image: Image) -> tuple[int, int]:
        settings = self.settings["image"]
        tile_area = settings["size"]["height"] * settings["size"]["width"]
        return closest_grid(image, settings["min_patches"], settings["max_patches"], tile_area)

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        positions, notes = settled(video, settings) or stepped(
            video.frames, wanted(video, settings), settings["initial_shift"]
        )
        frames = len(positions)
        tokens = bounded(frames * settings["image_seq_length"])
        view = self.copies("image", settings["image_seq_length"]).text
        text = "\n".join(f"Frame{number}: {view}" for number in range(1, frames + 1))
        return Expansion("video", text, tokens, sampled_frames=frames, notes=notes)
