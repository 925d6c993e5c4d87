"""A rendered sequence: its text in segments, each with a code that says where it came from.

A code is an integer of bit fields, so that the segments of a whole batch are one array, and a rule about
them, such as which are trained, is one expression.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from tokstat.findings import Finding
from tokstat.roles import ROLE_KIND

if TYPE_CHECKING:  # `tokstat.reasoning` and `tokstat.media` import no heavy library.
    from numpy.typing import NDArray

LABELS = (
    "system",
    "user",
    "assistant",
    "tool",
    "tool_definitions",
    "reasoning",
    "image",
    "video",
    "audio",
    "text",
    "template",
    "unattributed",
)
LABEL = {name: code for code, name in enumerate(LABELS)}
ROLE_LABEL = {role: LABEL[kind] for role, kind in ROLE_KIND.items()}
"""Any other role counts as `text`."""

LABEL_BITS = 0x0F
"""An index into `LABELS`."""
TEMPLATE, UNATTRIBUTED = LABEL["template"], LABEL["unattributed"]

HEADER, BODY, CLOSER = 0x10, 0x20, 0x30
PART_BITS = 0x30
"""Which part of its turn a segment is. Zero outside any turn, as for a BOS token."""
PARTS = {HEADER: "header", BODY: "body", CLOSER: "closer"}

REPLY = 0x40
"""The segment's message is the assistant's."""
MARKED = 0x80
"""The source marks it for training: `{% generation %}` tags, a record's `labels`, or a trainer's format."""
SPLIT = 0x100
"""It is tokenized apart from the segment before it."""
COMPLETION = 0x200
"""It belongs to a completion that its trainer tokenizes apart from the prompt."""
ENDS_TRAINED_TURN, ENDS_OTHER_TURN = 0x400, 0x800
"""The content of a turn ends with it, for a trainer that looks for the end-of-turn token from there."""

ITEM_SHIFT, ITEM_BITS = 12, 0x7FFFF
"""One more than the index of a tool in the record's tools, or of a call in its message's calls."""
EMPTY = 1 << 31
"""Only while a chat template runs: an empty string, which becomes no segment but shows where its turn is."""
MESSAGE_SHIFT, MESSAGE_BITS = 32, 0x7FFFFFFF
"""One more than the index of the message."""

# The bits from 64 on exist only while a prompt format is written. `settle` turns them into the others.
ALONE = 1 << 64
"""The segment is a token that the trainer adds by its id."""
FOLLOWS_MARK = 1 << 65
"""It is `MARKED` if the segment before it is."""
GROUP_SHIFT = 66
GROUP_BITS = -1 << GROUP_SHIFT
"""A number that neighbouring segments share if they are tokenized together."""

UNKNOWN = (-1,)
"""The id of a token that is counted but whose id is not public."""

TokenRun = tuple[str, tuple[int, ...], bool]
"""A control token or a stretch of ordinary ones: its text, its ids, and whether it is a control token."""
Piece = tuple[str, int, Sequence[int]]
"""A segment's text, its code, and the ids that come before the text."""
Codes = TypeVar("Codes", int, "NDArray[Any]")


@dataclass(slots=True)
class Segments:
    texts: Sequence[str]
    """At least one."""
    codes: bytes
    """A 64-bit code for each text, as `pack` gives them."""
    fixed: Sequence[Sequence[int]] | None = None
    """For each text, the ids of tokens that come before it and have no text, such as a BOS."""
    findings: tuple[Finding, ...] = ()
    estimate: bool = False
    marked: bool = False
    """The source says what is trained, through `MARKED`."""
    prompt: "Segments | None" = None
    """The prompt alone, as the model gets it for generating, where a figure or a mask depends on that."""
    judged_length: int | None = None
    """The length that the trainer holds against its limit, if that is not the sequence's own."""
    verbatim: bool = False
    """It is a conversation's own strings, joined without a template."""

    @classmethod
    def of(cls, pieces: Sequence[Piece], *, estimate: bool = False, marked: bool = False) -> "Segments":
        texts, codes, fixed = zip(*pieces or [("", TEMPLATE, ())], strict=True)
        return cls(texts, pack(codes), fixed if any(fixed) else None, (), estimate, marked)

    @property
    def text(self) -> str:
        return "".join(self.texts)

    def length(self, count: Callable[[str], int]) -> int:
        """Its tokens, if its text is tokenized as one."""
        return count(self.text) + sum(map(len, self.fixed or ()))

    def pieces(self) -> list[Piece]:
        fixed = self.fixed or [()] * len(self.texts)
        return [*zip(self.texts, array("q", self.codes), fixed, strict=True)]


def pack(codes: Iterable[int]) -> bytes:
    return array("q", codes).tobytes()


def settle(codes: Iterable[int]) -> bytes:
    """As `pack`, for codes that may have bits from 64 on."""
    final: list[int] = []
    previous = 0
    for code in codes:
        apart = final and ((code ^ previous) & GROUP_BITS or (code | previous) & ALONE)
        trained = previous & MARKED if code & FOLLOWS_MARK else 0
        final.append(code & ALONE - 1 | trained | (SPLIT if apart else 0))
        previous = code
    return pack(final)


def turn_code(index: int, role: str) -> int:
    """What all the segments of a message have in common. Add a label and a part."""
    return (index + 1) << MESSAGE_SHIFT | (REPLY if role == "assistant" else 0)


def content_code(index: int, role: str) -> int:
    return turn_code(index, role) | BODY | ROLE_LABEL.get(role, LABEL["text"])


def as_template(code: int) -> int:
    """For text in the same part of the same turn that belongs to no content, tool or call."""
    return code & ~(LABEL_BITS | ITEM_BITS << ITEM_SHIFT) | TEMPLATE


def message_of(codes: Codes) -> Codes:
    """The index of the message, or -1."""
    index: Codes = (codes >> MESSAGE_SHIFT) - 1
    return index


def item_of(codes: Codes) -> Codes:
    """The index of the tool or the call, or -1."""
    index: Codes = (codes >> ITEM_SHIFT & ITEM_BITS) - 1
    return index
