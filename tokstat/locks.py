"""Using transformers from several threads."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TRANSFORMERS_LOCK = threading.RLock()


@contextmanager
def loading_transformers() -> Iterator[None]:
    """One thread at a time, or its lazy imports fail; and without its word that torch is absent."""
    with TRANSFORMERS_LOCK:
        previous = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(previous)
