"""What can be seen of a JSON value whose end may be missing or broken."""

from typing import Any

from tokstat.sources.decode import parse_at, skip_gap


def sketch(text: str, position: int = 0, levels: int = 4) -> tuple[Any, int | None]:
    """The value and where it ends, or else its first members and None."""
    position = skip_gap(text, position)
    try:
        return parse_at(text, position)
    except (ValueError, RecursionError):
        pass
    if levels and text.startswith("[", position):
        return [sketch(text, position + 1, levels - 1)[0]], None
    if not levels or not text.startswith("{", position):
        return None, None
    members: dict[str, Any] = {}
    while True:
        key, end = sketch(text, position + 1, 0)
        if end is None or not isinstance(key, str) or not text.startswith(":", end := skip_gap(text, end)):
            return members, None
        members[key], end = sketch(text, end + 1, levels - 1)
        if end is None or not text.startswith(",", position := skip_gap(text, end)):
            return members, None
