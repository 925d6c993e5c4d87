"""Loads files with a release of `datasets`, in a process of its own. Run as a script, it is that process."""

import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import contextmanager

BUILDERS = {"jsonl": "json", "tar": "webdataset"}


@contextmanager
def loader(release):
    """Gives a function from files to their rows and the text of their features, or to None if refused."""
    from comparisons.assets import old_datasets

    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(old_datasets()) if release == "4.0" else ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", __file__], env=env, **pipes) as process:
        assert pickle.load(process.stdout).startswith("4.0.") == (release == "4.0")

        def load(*paths):
            pickle.dump([*map(str, paths)], process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield load


def _serve():
    import datasets

    def reply(value):
        pickle.dump(value, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    reply(datasets.__version__)
    while sys.stdin.buffer.peek(1):
        paths = pickle.load(sys.stdin.buffer)
        suffix = paths[0].rpartition(".")[2]
        with tempfile.TemporaryDirectory() as cache:
            try:
                data = datasets.load_dataset(BUILDERS.get(suffix, suffix), data_files=paths, cache_dir=cache)
            except (datasets.exceptions.DatasetsError, ValueError):
                reply(None)
            else:
                features = {name: repr(feature) for name, feature in data["train"].features.items()}
                reply((data["train"].to_list(), features))


if __name__ == "__main__":
    _serve()
