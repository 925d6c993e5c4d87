"""Small helpers for the words that tokstat prints."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_UP_TO_PASSWORD = r"[\w.-]+:(?!\d*/)"
"""A user's name and no host's, since what follows is no port. A secret key after it can hold slashes."""
_USER = (
    rf"(?:(?<=://)|(?<=:/))[^/\s:]*:[^/\s]*@|(?<=://){_UP_TO_PASSWORD}[^\s@]+@"
    r"|(?:(?<=https://)|(?<=http://)|(?<=https:/)|(?<=http:/))[^/\s?]+@"
)
_URL = re.compile(r"\b[a-z]\w+:/\S*[^\s'\"`.,:;)?]", re.I)
"""With one slash too, which is all that `pathlib` leaves."""
_CREDENTIALS = re.compile(rf"{_USER}|(?<=\S)\?[^\s'\"=?]+=[^\s'\"]*")
_SECRET_WORD = (
    r"((?<!de)(?<!as)sig|token(?!iz)|key(?!word)|auth(?!ors?\b)|cred(?!it)|pass(?!age)|secret|policy|pwd|jwt"
    r"|hmac|sas)"
)
"""Anywhere in a parameter's name, but for a few ordinary words."""
_SECRET_PARAMETER = re.compile(rf"(?<=[?&])(code|(x-|[^=?&/]*?{_SECRET_WORD})[^=?&/]*)=[^&]*&?", re.I)


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out what a terminal, XML or UTF-8 would act on or refuse: controls and lone surrogates."""
    pattern = f"[{_CONTROLS}]" if keep_lines else f"[{_CONTROLS}\t\n]"
    return re.sub(pattern, lambda match: ascii(match[0])[1:-1], text)


def without_credentials(text: str) -> str:
    """Takes the user and password out of each URL, and the query, which may hold a signature."""
    return _CREDENTIALS.sub("", text)


def public_name(path: str) -> str:
    """Of a file, for reports. Unlike `without_credentials`, it keeps what tells one URL from another."""
    if ":/" not in path:
        return path
    name, count = _SECRET_PARAMETER.subn("", re.sub(_USER, "", path))
    return name.rstrip("?&") if count else name


def public_names(paths: Iterable[str]) -> dict[str, str]:
    """The `public_name` of each, numbered where only their credentials tell them apart."""
    names = {path: public_name(path) for path in paths}
    counts, seen = Counter(names.values()), Counter[str]()
    for path, name in names.items():
        if counts[name] > 1:
            seen[name] += 1
            names[path] = f"{name} ({seen[name]})"
    return names


def with_public_urls(value: Any) -> Any:
    """A text, or JSON that holds texts, with each URL under its `public_name`."""
    if isinstance(value, dict):
        return {key: with_public_urls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(with_public_urls, value)]
    if isinstance(value, str) and ":/" in value:
        public = _URL.sub(lambda url: public_name(url[0]), value)
        return value if public == value else public  # A `NoticeAbout` keeps its class.
    return value


def excerpt(text: str, limit: int = 60) -> str:
    """It does not end before a URL's path, since a password that has lost its `@` could not be told."""
    if len(text) <= limit:
        return text
    return re.sub(rf"(?<=://)([^/\s]+|{_UP_TO_PASSWORD}[^\s@]*)$", "", text[: limit - 3]) + "..."


def json_text(value: Any) -> str:
    """A text as it is, and any other value as a chat template's `tojson` would spell it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence to append to an error about `word`, or nothing if no known word is near.

    `prefix` is shown but not compared: a long folder would make all its files look alike.
    """
    from difflib import get_close_matches

    near = get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix + near[0]!r}?" if near else ""


def any_of(literals: Iterable[str]) -> re.Pattern[str] | None:
    """A pattern for the longest of these texts that matches, or None if there is none to look for."""
    longest_first = sorted(filter(None, literals), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if longest_first else None


def find(text: str, word: str, start: int = 0, end: int | None = None) -> int:
    """As `text.find`. Looking for the first character is ten times as fast, and a tag's is usually rare."""
    first = word[0]
    for _ in (1, 2):
        start = text.find(first, start, end)
        if start < 0 or text.startswith(word, start, end):
            return start
        start += 1
    return text.find(word, start, end)


def with_index(index: int | None, message: str) -> str:
    """For a record that its line does not single out, as in a minified JSON array."""
    return message if index is None else f"index {index}: {message}"
