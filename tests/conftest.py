import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED, build_assets

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference tables beside the checkout."""
    if not (SHARED / "reference").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def assets():
    """A folder with `qwen3/`, `templates/` and `tiktoken/`."""
    return build_assets()


@pytest.fixture(scope="session")
def qwen3(assets):
    return str(assets / "qwen3")


@pytest.fixture(scope="session")
def encodings(assets):
    """Lets tiktoken find its encodings without the network."""
    os.environ["TIKTOKEN_CACHE_DIR"] = str(assets / "tiktoken")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ.setdefault("TOKSTAT_CACHE_DIR", str(Path(tmp_path_factory.mktemp("cache"))))
