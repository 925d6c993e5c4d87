"""LLaMA-Factory."""

from tokstat.findings import Remedy as Remedy
from tokstat.formats.refs import read_item as read_item
from tokstat.samples import Document as Document
from tokstat.samples import Pair as Pair
from tokstat.samples import Sample as Sample
from tokstat.samples import Side as Side
from tokstat.samples import TokenIds as TokenIds
from tokstat.trainers.base import EncoderOpener as EncoderOpener
from tokstat.trainers.base import TrainerType
from tokstat.trainers.base import everything as everything
from tokstat.trainers.base import limit_remedies as limit_remedies
from tokstat.trainers.base import marked as marked
from tokstat.trainers.base import nothing as nothing
from tokstat.trainers.base import setting as setting
from tokstat.trainers.llama_factory.options import build

TRAINER = TrainerType(
    "llama-factory",
    "0.9.5",
    "llamafactory",
    build,
    "stage finetuning_type cutoff_len dataset_dir lora_target max_samples val_size mask_history "
    "train_on_prompt neat_packing preprocessing_num_workers overwrite_cache plot_loss",
)
