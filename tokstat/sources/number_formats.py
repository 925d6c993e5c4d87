"""A cell's value as Excel shows it under its number format, with English separators and names.

Padding that only aligns a column is left out.
"""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import NamedTuple

SYSTEM_DATE = "[$-x-sysdate]"
"""Shown as the viewer's system prefers, which the file does not say. It is read in ISO order."""

_TOKEN = re.compile(r'(?is)"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.')
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]")
_DATE_CODE = re.compile(r"[ymdhs]+|\[(h+|m+|s+)\]|am/pm|a/p")
_DIGITS = ("0", "#", "?")
_EMPTY_PLACE = {"0": "0", "#": "", "?": ""}
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


class UnknownFormat(Exception):
    """What Excel would show is not known."""


class _Token(NamedTuple):
    code: str
    """In lower case, and empty for literal text."""
    text: str


def show_text(text: str, number_format: str) -> str:
    if "@" not in number_format:
        return text
    tokens = _tokens(_sections(number_format)[-1])
    if any(token.code == "@" for token in tokens) and all(token.code in ("@", "") for token in tokens):
        return "".join(text if token.code else token.text for token in tokens)
    return text


def show_number(stored: str, number_format: str, epoch: datetime.datetime) -> str:
    value = Decimal(f"{float(stored):.15g}")  # Excel's precision.
    if number_format in ("General", "@") or not value.is_finite():
        return stored if stored.removeprefix("-").isdigit() else _general(value)
    if re.match(r"(?i)\[\$-(x-sys(date|time)|f[48]00)\]", number_format):
        clock = "hh:mm:ss" if value != value.to_integral_value() else ""
        number_format = f"yyyy-mm-dd {clock}" if value >= 1 else "hh:mm:ss"
    section, is_signed = _choose(_sections(number_format), value)
    tokens = _tokens(section)
    codes = [token.code for token in tokens]
    try:
        if any(map(_DATE_CODE.fullmatch, codes)):
            return _date(tokens, value, epoch, _is_english(section)).strip()
        text = _number(tokens, abs(value)).strip()
    except ArithmeticError as error:
        raise UnknownFormat from error
    if value and not any(codes) and not text:  # The format hides the value.
        raise UnknownFormat
    return "-" * (is_signed and value < 0 and bool(re.search("[1-9]", text))) + text


def _general(value: Decimal) -> str:
    return f"{value:f}" if -10 < value.adjusted() < 15 else f"{value:E}"


@lru_cache(1024)
def _sections(number_format: str) -> list[tuple[str, ...]]:
    """For positive numbers, negative ones, zero and text."""
    sections: list[list[str]] = [[]]
    for piece in _TOKEN.findall(number_format):
        if piece == ";":
            sections.append([])
        else:
            sections[-1].append(piece)
    return list(map(tuple, sections))


def _choose(sections: list[tuple[str, ...]], value: Decimal) -> tuple[tuple[str, ...], bool]:
    """The section for a number, and whether it takes a minus sign."""
    if len(sections) > 1 and "@" in sections[-1]:
        sections = sections[:-1]
    if any(piece.startswith(("[<", "[>", "[=")) for section in sections for piece in section):
        raise UnknownFormat
    index = 1 if value < 0 else 0 if value else 2
    return (sections[index], False) if index < len(sections) else (sections[0], True)


@lru_cache(1024)
def _tokens(section: tuple[str, ...]) -> list[_Token]:
    tokens = []
    for piece in section:
        code = piece.lower()
        if piece[0] in "_*" or _COLOUR.fullmatch(code):
            continue
        if piece[0] in '"\\':
            tokens.append(_Token("", piece[1:-1] if piece[0] == '"' else piece[1:]))
        elif currency := re.fullmatch(
            r"(?i)\[\$([^-]*)(-0*[0-9a-f]{1,4}|-[a-z]{2,3}-\w+|-x-euro\d)?\]", piece
        ):
            tokens.append(_Token("", currency[1]))  # A longer locale code names other digits or a calendar.
        else:
            tokens.append(_Token(code if re.match(r"[a-z0-9#?.,%/@\[]", code) else "", piece))
    return tokens


def _is_english(section: tuple[str, ...]) -> bool:
    return all(re.search(r"(?i)(09|-en-\w+)\]", piece) for piece in section if piece.startswith("[$-"))


def _round(value: Decimal, places: int = 0) -> Decimal:
    return value.scaleb(places).to_integral_value(ROUND_HALF_UP).scaleb(-places)


def _number(tokens: list[_Token], value: Decimal) -> str:
    # One character for each token, so that a match gives positions among the tokens.
    shape = "".join({"": "'", "general": "@", "e+": "E", "e-": "E"}.get(code, code[:1]) for code, _ in tokens)
    value *= 100 ** shape.count("%")
    if re.fullmatch("[^a-z\\[0-9#?E]*", shape):
        return "".join(_general(value) if code in ("general", "@") else text for code, text in tokens)
    found = re.fullmatch(r"['%]*([0#?,']*?)(,*)(?:\.([0#?]*)(,*))?(?:E([0#]+))?['%]*", shape)
    if not found:
        raise UnknownFormat
    whole, decimals, exponent = found[1], found[3] or "", ""
    value /= 1000 ** (len(found[2]) + len(found[4] or ""))
    if found[5]:
        if len(whole) != 1:
            raise UnknownFormat
        power = value.adjusted() if value else 0
        power += _round(value.scaleb(-power), len(decimals)) >= 10
        value, mark = value.scaleb(-power), tokens[shape.index("E")].text
        sign = "-" if power < 0 else mark[1].strip("-")
        exponent = f"{mark[0]}{sign}{abs(power):0{found[5].count('0')}}"
    digits, _, fraction = f"{_round(value, len(decimals)):.{len(decimals)}f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.rfind("0") + 1, "0")
    text = _whole(tokens[found.start(1) : found.end(1)], digits.lstrip("0"))
    text += f".{fraction}" * (found[3] is not None) + exponent
    return _around(tokens, shape, text)


def _around(tokens: list[_Token], shape: str, number: str) -> str:
    """The number between the literal text at both ends of its format."""
    start, end = len(shape) - len(shape.lstrip("'%")), len(shape.rstrip("'%"))
    return "".join(
        [*(token.text for token in tokens[:start]), number, *(token.text for token in tokens[end:])]
    )


def _whole(tokens: list[_Token], digits: str) -> str:
    """Digits fill their places from the right, and the first place takes those that are left."""
    places = [index for index, token in enumerate(tokens) if token.code in _DIGITS]
    texts = [token.text for token in tokens]
    for index in reversed(places):
        cut = 0 if index == places[0] else -1
        texts[index], digits = digits[cut:] or _EMPTY_PLACE[tokens[index].code], digits[:cut]
    if all(token.code != "," for token in tokens):
        return digits + "".join(texts)
    if any(token.code not in (*_DIGITS, ",") for token in tokens):
        raise UnknownFormat
    return re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", "".join(texts).replace(",", ""))


def _date(tokens: list[_Token], value: Decimal, epoch: datetime.datetime, is_english: bool) -> str:
    codes = [token.code for token in tokens]
    units = [(index, code.strip("[")[0]) for index, code in enumerate(codes) if _DATE_CODE.fullmatch(code)]
    minutes = {  # An m is the month, unless it follows hours or comes before seconds.
        index
        for at, (index, _) in enumerate(units)
        if (at and units[at - 1][1] == "h") or (at + 1 < len(units) and units[at + 1][1] == "s")
    }
    # Excel rounds to the last digit of the seconds, and cuts off larger units.
    seconds, rest = divmod(_round(value * 86400, codes.count("0")), 1)
    decimals = iter(f"{rest:.{codes.count('0')}f}"[2:])
    moment = epoch + datetime.timedelta(seconds=int(seconds))
    # Programs disagree on the days up to 29 February 1900, which only Excel has.
    if value < 0 or (epoch.year < 1904 and value < 61 and any(unit in "yd" for _, unit in units)):
        raise UnknownFormat
    hour = moment.hour % 12 or 12 if {"am/pm", "a/p"} & {*codes} else moment.hour
    month, day = _MONTHS.split()[moment.month - 1], _DAYS.split()[moment.weekday()]
    names = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day}
    names["am/pm"] = "AM" if moment.hour < 12 else "PM"
    texts = []
    for index, (code, text) in enumerate(tokens):
        if code in names and is_english:
            text = names[code]
        elif code == "a/p":
            text = text[0 if moment.hour < 12 else 2]
        elif code.startswith("y"):
            text = str(moment.year)[-4 if len(code) > 2 else -2 :]
        elif re.fullmatch("mm?|dd?|hh?|ss?", code):
            minute_or_month = moment.minute if index in minutes else moment.month
            number = {"m": minute_or_month, "d": moment.day, "h": hour, "s": moment.second}[code[0]]
            text = f"{number:0{len(code)}}"
        elif code.startswith("[") and _DATE_CODE.fullmatch(code):
            text = f"{int(seconds) // {'h': 3600, 'm': 60, 's': 1}[code[1]]:0{len(code) - 2}}"
        elif code == "0":
            text = next(decimals)
        elif code not in ("", ".", ",", "/"):
            raise UnknownFormat
        texts.append(text)
    return "".join(texts)
