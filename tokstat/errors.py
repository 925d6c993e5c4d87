"""The two kinds of failure: one ends a run, the other costs a single record."""

from tokstat.text import excerpt, with_public_urls


class TokstatError(Exception):
    """The run cannot go on. The message names the cause and the fix; the command exits with 2."""

    def __init__(self, *args: object) -> None:
        """A message may quote any argument, so here its URLs lose their credentials."""
        super().__init__(*map(with_public_urls, args))


class RecordError(TokstatError):
    """One record cannot be counted. It is reported under the finding `code`, and the run goes on."""

    def __init__(self, message: str, code: str = "invalid_record") -> None:
        super().__init__(message)
        self.code = code


def describe(error: BaseException, limit: int = 300) -> str:
    """Another library's exception as one line."""
    return excerpt(" ".join(str(error).split()) or type(error).__name__, limit)


def out_of_memory() -> TokstatError:
    return TokstatError(
        "out of memory, so nothing was written. Run again with fewer --workers, a lower --max-record-size "
        "or more memory, or split the work with --shard."
    )
