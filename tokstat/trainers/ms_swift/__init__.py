"""ms-swift."""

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
from tokstat.trainers.ms_swift.options import build

TRAINER = TrainerType(
    "ms-swift",
    "4.6.0",
    "ms-swift",
    build,
    "model model_type tuner_type train_type rlhf_type use_hf loss_scale truncation_strategy agent_template "
    "split_dataset_ratio dataset_shuffle attn_impl torch_dtype target_modules ENV",
)
