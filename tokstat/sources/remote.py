"""Talking to a remote store through fsspec.

A driver's exception quotes the whole URL, so ours are raised `from None`, which keeps it out of tracebacks.
"""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from tokstat.errors import TokstatError, describe
from tokstat.sources.model import Input
from tokstat.text import excerpt, public_name, without_credentials

T = TypeVar("T")

RETRY_SECONDS = (0.1, 0.5, 2.0)
LONGEST_RETRY_AFTER = 120
SILENCE_SECONDS = 300
"""How long a server may send nothing. A download that keeps coming may take any time."""
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}
_PLAIN_STORES = ("hf", "s3", "gs", "gcs", "abfs", "az", "oci", "http", "https")
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "LastModified", "mtime")


def require_plain(path: str) -> None:
    """For a path from a config or a card. Other drivers of fsspec, and chains, can write or run templates."""
    scheme = re.match(r"([A-Za-z][\w+.:-]+)://", path)
    if (scheme and scheme[1] not in _PLAIN_STORES) or "::" in path:
        raise TokstatError(
            f"{excerpt(public_name(path))} is no path, nor a plain URL of: {', '.join(_PLAIN_STORES)}."
        )


def filesystem(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    scheme, name, options = url.partition("://")[0], public_name(url), storage_options or {}
    try:
        if scheme in ("http", "https"):
            store, path = fsspec.core.url_to_fs(_encoded(url), **_http_options(options))
        else:
            store, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        fix = f"Run `pip install {_DRIVERS[scheme]}`." if scheme in _DRIVERS else describe(error)
        raise TokstatError(f"cannot read {name}: the driver for {scheme}:// is missing. {fix}") from error
    except (ValueError, TypeError) as error:
        cause = without_credentials(describe(error))
        raise TokstatError(f"cannot read {name}: {cause}. Check the address.") from None
    return store, path


def _http_options(given: dict[str, Any]) -> dict[str, Any]:
    import aiohttp

    client = {
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=SILENCE_SECONDS),
        "trust_env": True,  # HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
        "requote_redirect_url": False,
    }
    return {"encoded": True, **given, "client_kwargs": client | (given.get("client_kwargs") or {})}


def _encoded(url: str) -> str:
    """Escape what a URL cannot hold, and leave its own escapes alone: a signature covers their spelling."""
    parts = urlsplit(url)
    path, query = (
        quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe="%/:?@!$&'()*+,;=[]")
        for text in (parts.path, parts.query)
    )
    host = parts.netloc if parts.netloc.isascii() else parts.netloc.encode("idna").decode()
    return parts._replace(netloc=host, path=path, query=query, fragment="").geturl()


def retrying(request: Callable[[], T], *, any_failure: bool = False) -> T:
    """Ask again if the server is busy, or after any failure, and wait as long as it says."""
    for pause in RETRY_SECONDS:
        try:
            return request()
        except TokstatError:
            raise
        except Exception as error:  # Each driver has exceptions of its own.
            status, wait = _answer(error)
            if wait > LONGEST_RETRY_AFTER or not (any_failure or status in (408, 429, 500, 502, 503, 504)):
                raise
            time.sleep(max(pause, wait))
    return request()


def _answer(error: BaseException | None) -> tuple[int | None, float]:
    """The HTTP status behind an error, and the seconds of its `Retry-After`."""
    from email.utils import parsedate_to_datetime

    while error and not hasattr(error, "status"):
        error = error.__cause__ or error.__context__
    status = getattr(error, "status", None)
    after = str((getattr(error, "headers", None) or {}).get("Retry-After", ""))
    with suppress(ValueError):
        return status, int(after) if after.isdigit() else parsedate_to_datetime(
            after
        ).timestamp() - time.time()
    return status, 0


def version_of(info: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """What a store says of a file that changes when its content does."""
    key = next((key for key in _VERSION_KEYS if info.get(key)), None)
    return tuple((name, str(info[name])) for name in ("size", key) if name and info.get(name) is not None)


def was_replaced(source: Input) -> bool:
    """Whether a file that is read in ranges has changed since it was found. Ask after its last range."""
    if source.kind != "ranges":
        return False
    store, path = filesystem(source.location, source.storage_options)
    try:
        store.invalidate_cache(path)
        info = retrying(lambda: store.info(path))
    except Exception:  # A signed URL may have expired by now, which says nothing of the file.
        return False
    return any(info.get(key) is not None and str(info[key]) != value for key, value in source.version)
