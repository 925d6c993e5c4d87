"""What a trainer is, and what it is given.

In the main process a `TrainerType` turns a config into a `Trainer`, which is small and picklable. Each worker
then opens the `Encoder` of a dataset, whose four functions take a record from its stored form to labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tokstat.conversation import Conversation, MediaRef, Modality
from tokstat.errors import RecordError
from tokstat.segments import Segments
from tokstat.trainers.batch import Ints
from tokstat.trainers.config import Config
from tokstat.trainers.cuts import Cut, keep_all
from tokstat.trainers.loader import Loader
from tokstat.trainers.masks import Mask, marked
from tokstat.trainers.packing import Packing
from tokstat.trainers.schedule import Schedule

Render = Callable[[Conversation], Segments]


def skipped(reason: str) -> RecordError:
    """For a record that the trainer leaves out because of its shape."""
    return RecordError(reason, "trainer_skips")


def fatal(reason: str) -> RecordError:
    """For a record at which the trainer would stop."""
    return RecordError(reason, "trainer_stops")


@dataclass(frozen=True)
class Model:
    name: str
    tokens: Mapping[str, str]
    """`bos_token`, `eos_token`, `pad_token` and the like, where the tokenizer has them."""
    added_tokens: tuple[str, ...]
    """Texts that are always one token."""
    prefix: tuple[int, ...]
    """With `suffix`, the ids that `add_special_tokens=True` puts around a text."""
    suffix: tuple[int, ...]
    templates: Mapping[str, str]
    """Jinja sources by use, `default` and `tool_use`: the processor's if it has one, or `--chat-template`."""
    template_given: bool
    """They are from `--chat-template`, and so stand for any template that the config names."""
    context: int | None
    config: Mapping[str, Any]
    """Its `config.json`, or nothing."""
    processor: str | None
    """The name of its media processor."""


class Context(Protocol):
    """What a trainer can ask while it reads its config."""

    @property
    def paths(self) -> Sequence[str] | None:
        """Data that the user gave, which replaces the config's: make one `Dataset` of all of it.

        Empty for records in memory, which `sample` and `count` then answer for if they can.
        """

    def model(self, config: Config, key: str, revision: str | None = None) -> Model:
        """The model that the option `key` names, unless the user named another. Call it once."""

    def files(self, path: str) -> list[str]:
        """The data files of a path, folder, pattern or URL."""

    def load(self, path: str, split: str = "train", **arguments: Any) -> "list[Selection]":
        """The records that `datasets.load_dataset` gives for these arguments."""

    def read_text(self, path: str) -> str | None:
        """A small file, local or remote, or None if there is none."""

    def sample(self, paths: Sequence[str]) -> Mapping[str, Any]:
        """The first record, or nothing."""

    def count(self, paths: Sequence[str]) -> int:
        """The records. It takes a pass over the data."""


class Toolkit(Protocol):
    """What an encoder can use in a worker."""

    def jinja(self, templates: Mapping[str, str], arguments: Mapping[str, Any] | None = None) -> Render:
        """`apply_chat_template` on messages as they are, with a conversation's `template_args` on top."""

    def default_render(self, conversation: Conversation) -> Segments:
        """As without a trainer."""

    def parse(self, record: Any) -> Conversation:
        """As without a trainer."""

    def encode(self, texts: list[str]) -> list[Ints]:
        """Without special tokens around them."""

    def media(self, kind: Modality, stored: Any) -> MediaRef:
        """An item of a column such as `images`."""

    def placeholder(self, kind: Modality) -> str:
        """The text to render for an item. The processor's expansion replaces it afterwards."""


class Encoder(NamedTuple):
    read: Callable[[Any], Conversation]
    """Takes a decoded record. Raises `skipped` or `fatal`."""
    render: Render
    """Called for each side of a pair."""
    mask: Mask = marked
    cut: Cut = keep_all


class Selection(NamedTuple):
    """Records `start` to `stop` of some files, taken as one."""

    paths: tuple[str, ...]
    start: int = 0
    stop: int | None = None
    draw: int | None = None
    """Only this many of them, drawn at random. To repeat records, list a selection again."""


@dataclass(frozen=True)
class Dataset:
    name: str
    selections: Sequence[Selection]
    open: Callable[[Toolkit], Encoder]
    """Must be picklable, as a `functools.partial` of a module's function is."""
    media_root: str | None = None
    """Where relative media paths start. By default, at the working directory."""
    open_standard: Callable[[Toolkit], Encoder] | None = None
    """For the same records in the shapes that `fit` and `mix` write, if `open` does not read those."""


@dataclass(frozen=True)
class Trainer:
    stage: str
    """In the trainer's own word: `sft`, `dpo`, `pt`."""
    datasets: Sequence[Dataset]
    schedule: Schedule
    limit: int | None = None
    """The most tokens in a row."""
    packing: Packing | None = None
    masks_first_label: bool = False
    """The first token of each row is not trained, whatever the mask says."""
    held_out: float = 0
    """The last rows, after any shuffle, are for validation: a share below 1, rounded up, or a number."""
    least_rows: int = 0
    """The trainer refuses a smaller dataset."""
    generates: bool = False
    """The records are prompts, and what is trained is generated from them."""
    billed: bool = False
    """Each kept token is paid for in each epoch."""
    added_tokens: tuple[str, ...] = ()
    """Added to the tokenizer, if it lacks them."""
    media_preset: str = "hf"
    processor_args: Mapping[str, Any] = field(default_factory=dict)
    advice: Mapping[str, str] = field(default_factory=dict)
    """For a finding's code, the option to change, as in "raise cutoff_len"."""
    notices: tuple[str, ...] = ()
    loader: Loader | None = None
    """None if the trainer reads its files without `datasets`."""


@dataclass(frozen=True)
class TrainerType:
    """What an entry point in the group `tokstat.trainers` names."""

    name: str
    version: str
    """The release whose rules it follows."""
    package: str | None
    """The distribution that installs the real trainer."""
    build: Callable[[Config, Context], Trainer]
    keys: str = ""
    """Options, between spaces, that tell its configs from those of the other trainers."""
