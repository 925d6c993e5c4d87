"""How figures and lists are spelled."""

MEDIA_MEASURES = {"pixels": "resolution", "frames": "frame count", "video_pixels": "video resolution"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:,.1f}"


def percent(part: float, whole: float = 1) -> str:
    """Only nothing reads 0%, and only all reads 100%."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.1 or 99.9 < share < 100:
        return "<0.1%" if share < 1 else ">99.9%"
    return f"{share:.1f}%" if 0 < share < 10 or 99 < share < 100 else f"{share:.0f}%"


def money(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 0.1 or not cost else f"{cost:.4f}"


def epochs(count: float) -> str:
    return f"{count:g} epoch{'s' * (count != 1)}"


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def first_few(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
