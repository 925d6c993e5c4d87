"""The families by name. Other packages add theirs under the entry point group `tokstat.processors`."""

from typing import Any

from tokstat.errors import TokstatError
from tokstat.media.config import BUILTIN_FAMILIES
from tokstat.media.processor import Processor
from tokstat.registry import Registry

_BUILTIN = {name: f"{__name__}.{target}" for name, (target, _) in BUILTIN_FAMILIES.items()}
FAMILIES: Registry[type[Processor]] = Registry("processor", "tokstat.processors", _BUILTIN)


def load_processor(name: str, /, **settings: Any) -> Processor:
    """The family `name`, with `settings` over its defaults.

    A plain setting applies to every modality that has it; `**{"video.size": ...}` applies to one.
    """
    if name == "hf":
        raise TokstatError("the hf processor needs a model and real files: use it through tokstat.analyze.")
    return FAMILIES.load(name)(name, settings)
