"""The real transformers processors, built offline around a tiny tokenizer."""

import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tokstat.media import load_processor

NAMED_TOKENS = {
    "gemma3": {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    },
    "internvl": {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
        "video_token": "<video>",
    },
}


def tokenizer_for(family):
    """One token for each byte, so that equal ids mean equal text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(load_processor(family).special_tokens()))
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **NAMED_TOKENS.get(family, {}))


def _qwen(kind, video_kind):
    def build(tokenizer, pick):
        patch = pick([14, 16])
        least = pick([1024, 3136, 20_000])
        size = {"shortest_edge": least, "longest_edge": least * pick([2, 9, 60])}
        sampling = pick([{"do_sample_frames": False}, {"fps": 2}, {"fps": 0.7, "max_frames": 9}, {"fps": 5}])
        video = {"do_sample_frames": True, "cap_pixels_per_frame": pick([False, True])} | sampling
        return kind(
            hf.Qwen2VLImageProcessor(size=size, patch_size=patch),
            tokenizer,
            video_kind(size=size, patch_size=patch, max_video_tokens=pick([20, 300]), **video),
        )

    return build


def _clip(pick):
    side = pick([56, 112])
    return side, {"size": {"shortest_edge": side}, "crop_size": {"height": side, "width": side}}


def _features(pick):
    return {
        "patch_size": 14,
        "vision_feature_select_strategy": pick(["default", "full"]),
        "num_additional_image_tokens": pick([0, 1]),
    }


def _llava(tokenizer, pick):
    images = pick(
        [
            hf.CLIPImageProcessor(**_clip(pick)[1]),
            hf.CLIPImageProcessor(**_clip(pick)[1], do_center_crop=False),
            hf.LlavaImageProcessor(**_clip(pick)[1], do_center_crop=False, do_pad=True),
            hf.SiglipImageProcessor(size={"height": 96, "width": 96}),
        ]
    )
    return hf.LlavaProcessor(images, tokenizer, **_features(pick))


def _pinpoints(side, most):
    return [[side * rows, side * columns] for rows in range(1, most + 1) for columns in range(1, most + 1)]


def _llava_next(tokenizer, pick):
    side, clip = _clip(pick)
    images = hf.LlavaNextImageProcessor(**clip, image_grid_pinpoints=_pinpoints(side, 3)[pick([0, 1]) :])
    return hf.LlavaNextProcessor(images, tokenizer, **_features(pick))


def _sampling(pick):
    return pick([{}, {"do_sample_frames": True, "num_frames": 7}, {"do_sample_frames": True, "fps": 2}])


def _llava_onevision(tokenizer, pick):
    size = {"height": 64, "width": 64}
    return hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=_pinpoints(64, 6)),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(size={"height": 8, "width": 8}, **_sampling(pick)),
        num_image_tokens=pick([16, 81, 729]),
        vision_feature_select_strategy=pick(["default", "full"]),
        vision_aspect_ratio=pick(["anyres_max_4", "anyres_max_9"]),
    )


def _gemma3(tokenizer, pick):
    images = hf.Gemma3ImageProcessor(size={"height": 8, "width": 8})
    return hf.Gemma3Processor(images, tokenizer, image_seq_length=pick([4, 256]))


def _internvl(tokenizer, pick):
    side = pick([32, 96])
    size = {"height": side, "width": side}
    return hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size=size, min_patches=pick([1, 2]), max_patches=pick([6, 12])),
        tokenizer,
        hf.InternVLVideoProcessor(size=size, initial_shift=pick([True, False]), **_sampling(pick)),
        image_seq_length=pick([4, 16]),
    )


def _tiling(pick):
    return {
        "size": {"longest_edge": pick([64, 150, 256, 449])},
        "max_image_size": {"longest_edge": 64},
        "do_image_splitting": pick([True, True, False]),
    }


def _idefics3(tokenizer, pick):
    return hf.Idefics3Processor(
        hf.Idefics3ImageProcessor(**_tiling(pick)), tokenizer, image_seq_len=pick([4, 9])
    )


def _smolvlm(tokenizer, pick):
    small = {"longest_edge": 8}
    video = hf.SmolVLMVideoProcessor(
        size=small, max_image_size=small, fps=pick([1, 3]), num_frames=pick([5, 128])
    )
    return hf.SmolVLMProcessor(hf.SmolVLMImageProcessor(**_tiling(pick)), tokenizer, video, image_seq_len=4)


def _pixtral(tokenizer, pick):
    images = hf.PixtralImageProcessor(size={"longest_edge": pick([100, 256, 1024])})
    return hf.PixtralProcessor(images, tokenizer, patch_size=pick([14, 16]), spatial_merge_size=pick([1, 2]))


def _qwen2_audio(tokenizer, pick):
    return hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(chunk_length=pick([2, 5])), tokenizer)


_BUILDERS = {
    "qwen2_vl": _qwen(hf.Qwen2VLProcessor, hf.Qwen2VLVideoProcessor),
    "qwen2_5_vl": _qwen(hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor),
    "qwen3_vl": _qwen(hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor),
    "llava": _llava,
    "llava_next": _llava_next,
    "llava_onevision": _llava_onevision,
    "gemma3": _gemma3,
    "internvl": _internvl,
    "idefics3": _idefics3,
    "smolvlm": _smolvlm,
    "pixtral": _pixtral,
    "qwen2_audio": _qwen2_audio,
}
FAMILIES = list(_BUILDERS)


def build(family, pick):
    """A processor whose settings `pick` chooses from lists."""
    return _BUILDERS[family](tokenizer_for(family), pick)
