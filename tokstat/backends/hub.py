"""Fetching a model's small files into the Hugging Face cache, and knowing that none is missing.

transformers takes a file that it failed to get for one that the model lacks, so the repository's listing is
what says which files there are.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from tokstat.backends import cache
from tokstat.errors import TokstatError, describe

FRESH_SECONDS = 24 * 3600
NAMED_TEMPLATES = "additional_chat_templates"
# AutoTokenizer fetches each of these that a model has, and without one it builds another tokenizer.
_ESSENTIAL = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
              "config.json", "chat_template.jinja", f"{NAMED_TEMPLATES}/*.jinja")  # fmt: skip
_VOCABULARIES = ("tokenizer*", "*vocab*", "merges*", "tekken.json", "*.model", "*.spm", "*.tiktoken")
_PROCESSOR = (
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
)
FILES = (*_ESSENTIAL, *_VOCABULARIES, *_PROCESSOR, "generation_config.json", "sentence_bert_config.json")
_MEDIA_SETTING = re.compile("processor_class|vision|visual|image|audio|mel_bins|thinker")


class Snapshot(NamedTuple):
    folder: Path
    online: bool = True
    """The Hub can be asked for more."""
    unfetched: tuple[str, ...] = ()
    """The processor's files that the model has, or may have, and the folder lacks."""
    notices: tuple[str, ...] = ()


def recent_snapshot(model: str, revision: str | None) -> Snapshot | None:
    """A model that was fetched whole lately. Imports no client."""
    facts = cache.load(_key(model, revision))
    if facts is None or not all(Path(facts["folder"], name).exists() for name in facts["files"]):
        return None
    folder = Path(facts["folder"])
    if revision == folder.name:
        return Snapshot(folder)
    try:
        # Another program may have fetched a newer commit since, and would train with that one.
        current = (folder.parent.parent / "refs" / (revision or "main")).read_text().strip()
    except OSError:
        return None
    fresh = 0 <= time.time() - facts["checked"] < FRESH_SECONDS
    return Snapshot(folder) if fresh and current == folder.name else None


def _key(model: str, revision: str | None) -> str:
    places = [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "XDG_CACHE_HOME")]
    return cache.make_key((model, revision, places))


def fetch(model: str, revision: str | None) -> Snapshot:
    """Download the model's files, or make do with those in the cache if none that matters is missing."""
    from huggingface_hub import errors

    commit, names, failure = None, list[str](), None
    try:
        commit, names = _download(model, revision)
    except (errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise _explain(model, revision, error) from error
    except Exception as error:
        failure = error
    snapshot = cached_snapshot(model, revision)
    if snapshot is None:
        raise _explain(model, revision, failure) from failure
    if snapshot.folder.name != commit:
        return snapshot._replace(online=False)
    cache.store(
        _key(model, revision), {"folder": str(snapshot.folder), "files": names, "checked": time.time()}, {}
    )
    return snapshot


def _download(model: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit, and the files that were wanted from it."""
    from huggingface_hub import hf_hub_download, list_repo_files, model_info

    info = model_info(model, revision=revision)
    listing = [file.rfilename for file in info.siblings or ()] or list_repo_files(model, revision=info.sha)
    names = [
        name for name in listing if _matches(name, FILES) and name.rpartition("/")[0] in ("", NAMED_TEMPLATES)
    ]
    cache.store(_listing_key(model, info.sha), {"files": names}, {})
    with _without_progress_bars():
        for name in names:
            hf_hub_download(model, name, revision=info.sha)
        if names and revision != info.sha:
            # Asking by branch moves that branch in the cache, which is safe now that every file is there.
            hf_hub_download(model, names[0], revision=revision)
    return info.sha, names


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Older clients have no context manager for this."""
    from huggingface_hub import utils

    were_shown = not utils.are_progress_bars_disabled()
    utils.disable_progress_bars()
    try:
        yield
    finally:
        if were_shown:
            utils.enable_progress_bars()


def _listing_key(model: str, commit: str) -> str:
    return cache.make_key(("listing", model, commit))


def cached_snapshot(model: str, revision: str | None = None) -> Snapshot | None:
    """A model in the Hugging Face cache, unless an essential file is known to be missing. Asks no server."""
    from huggingface_hub import errors, try_to_load_from_cache

    def look_up(name: str) -> Any:
        """A path, a mark that the model has no such file, or None."""
        return try_to_load_from_cache(model, name, revision=revision)

    try:
        paths = [*map(look_up, (*_ESSENTIAL[:-1], "tekken.json"))]
    except errors.HFValidationError:
        return None
    folder = next((Path(path).parent for path in paths if isinstance(path, str)), None)
    if folder is None:
        return None
    if listing := _cached_listing(model, folder):
        missing = [name for name in listing if not (folder / name).exists()]
        if any(_matches(name, _ESSENTIAL) for name in missing):
            return None
        return Snapshot(folder, unfetched=tuple(name for name in _PROCESSOR if name in missing))
    # AutoTokenizer, and older clients, keep no listing.
    settings = read_json(folder / "config.json") | read_json(folder / "tokenizer_config.json")
    has_media = any(map(_MEDIA_SETTING.search, settings))
    unknown = tuple(name for name in _PROCESSOR if has_media and look_up(name) is None)
    notice = f"The Hub did not say which files {model} has, so it is counted with those in the cache."
    return Snapshot(folder, False, unknown, (notice,))


def _cached_listing(model: str, folder: Path) -> list[str] | None:
    import huggingface_hub as client

    if facts := cache.load(_listing_key(model, folder.name)):
        return list(facts["files"])
    if not hasattr(client, "get_cached_repo_tree"):
        return None
    try:
        return [file.path for file in client.get_cached_repo_tree(model, revision=folder.name)]
    except client.errors.CachedRepoTreeNotFoundError:
        return None


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise TokstatError(f"cannot read {path}: {describe(error)}. Download the model again.") from error
    return value if isinstance(value, dict) else {}


def _status(error: BaseException | None) -> int | None:
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(error.__cause__)


def _explain(model: str, revision: str | None, error: Exception | None) -> TokstatError:
    from huggingface_hub import errors

    if error is None:
        return TokstatError(
            f"{model} has no tokenizer files. If it holds GGUF files, download one and pass its path to "
            "--model; if it is an adapter, pass the model that it was trained from."
        )
    if any(isinstance(cause, errors.GatedRepoError) for cause in (error, error.__cause__)):
        return TokstatError(
            f"{model} is gated. Accept its terms at https://huggingface.co/{model}, then run "
            "`hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return TokstatError(f"{model} has no revision {revision!r}. Check --revision.")
    if isinstance(error, errors.HFValidationError) or _status(error) in (401, 403, 404):
        return TokstatError(
            f"no tokenizer was found for {model!r}: it is no folder here, and the Hub does not offer one. "
            "Check the spelling (owner/name); for a private or gated model run `hf auth login` or set "
            "HF_TOKEN."
        )
    return TokstatError(
        f"cannot reach the Hugging Face Hub, and {model} is not fully cached "
        f"({describe(error.__cause__ or error, 120)}). If this machine is offline, pass a local folder to "
        "--model; otherwise check the network and HF_HUB_OFFLINE, and try again."
    )
