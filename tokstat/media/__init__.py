"""What images, video and audio become in a prompt, worked out from their sizes alone."""

from tokstat.media.families import load_processor
from tokstat.media.items import Audio, Image, MediaError, Video
from tokstat.media.processor import Expansion, Processor

__all__ = ["Audio", "Expansion", "Image", "MediaError", "Processor", "Video", "load_processor"]
