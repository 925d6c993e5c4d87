"""The options that all of a config's datasets share."""

from collections.abc import Mapping
from typing import NamedTuple

from tokstat.trainers.axolotl.limits import Limits
from tokstat.trainers.config import Config
from tokstat.trainers.context import Context
from tokstat.trainers.model import Model


class Shared(NamedTuple):
    config: Config
    context: Context
    model: Model
    tokens: Mapping[str, str]
    """The tokenizer's named tokens, after `special_tokens`."""
    added_tokens: tuple[str, ...]
    templates: Mapping[str, str]
    """The tokenizer's, after the top-level `chat_template`."""
    limits: Limits
    train_on_inputs: bool
