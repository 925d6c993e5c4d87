"""Choosing an engine on another core, while transformers loads.

Most models' tokenizer.json tokenizes as the pipeline that AutoTokenizer builds from it. So a second process
starts on that file at once, and its choice is taken only if the two pipelines prove to be the same.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import orjson

from tokstat.backends import cache
from tokstat.backends.pipeline import steps

if TYPE_CHECKING:
    from tokstat.backends.selection import Choice

EarlyChoice = Callable[[bytes], "Choice | None"]
"""Waits for the other process, if it is working on this serialized pipeline."""
_VOCABULARY = b',"vocab":{'
_READY = b"tokstat\n"
"""The line after which the other process's answers come. Before it, Python's site hooks may have printed."""
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from tokstat.backends.ahead import _choose; _choose(sys.argv[1])"
)


@contextmanager
def choosing(file: Path) -> Iterator[EarlyChoice]:
    with ExitStack() as stack:
        output = None
        if file.is_file() and "transformers" not in sys.modules and (os.cpu_count() or 1) > 1:
            with suppress(OSError):  # This process then makes the same choice, only later.
                scratch = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, str(file), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"TMPDIR": scratch},
                )
                output = stack.enter_context(process).stdout
                stack.callback(process.kill)

        def result(serialized: bytes) -> "Choice | None":
            with suppress(EOFError, pickle.UnpicklingError):
                if output and _READY in output and _digest(serialized) == pickle.load(output):
                    choice: Choice | None = pickle.load(output)
                    return choice
            return None

        yield result


def _digest(serialized: bytes) -> str | None:
    """Of all that decides a text's ids and offsets. None for Unigram, whose scores do not survive a file.

    The vocabulary and the merges come last, and are not parsed. Only a post-processor acts on `trim_offsets`.
    """
    settings, _, vocabulary = serialized.rpartition(_VOCABULARY)
    try:
        pipeline = orjson.loads(settings + b"}}")
    except orjson.JSONDecodeError:  # Unigram's vocabulary is a list, so there was nothing to cut off.
        return None
    model = {key: None if value == "" else value for key, value in pipeline["model"].items()}
    splitters = [step | {"trim_offsets": None} for step in steps(pipeline, "pre_tokenizer")]
    trimmers = [step for step in steps(pipeline, "post_processor") if step.get("trim_offsets")]
    decisive = [model, steps(pipeline, "normalizer"), splitters, trimmers, pipeline["added_tokens"]]
    return cache.digest(orjson.dumps(decisive) + vocabulary)


def _choose(file: str) -> None:
    """Runs in the other process."""
    import gc

    from tokenizers import Tokenizer

    from tokstat.backends import selection
    from tokstat.backends.bare import TokenizersBackend

    def send(value: object) -> None:
        pickle.dump(value, sys.stdout.buffer)
        sys.stdout.flush()

    gc.disable()
    loaded = Tokenizer.from_file(file)
    loaded.no_truncation()
    loaded.no_padding()
    if digest := _digest(serialized := loaded.to_str().encode()):
        sys.stdout.flush()
        sys.stdout.buffer.write(b"\n" + _READY)
        send(digest)
        send(selection.choose(serialized, TokenizersBackend(loaded)))
