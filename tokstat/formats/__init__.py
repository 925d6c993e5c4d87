"""Turns a decoded record, in whatever shape it was stored, into a sample, and back."""

from tokstat.formats.codec import Codec
from tokstat.formats.fields import FIELDS, absent_fields
from tokstat.formats.leftovers import leftovers
from tokstat.formats.parser import FORMATS, Parser, UnknownShape, make_parser
from tokstat.formats.remainder import other_columns
from tokstat.formats.values import lookup, strings

__all__ = [
    "FIELDS",
    "FORMATS",
    "Codec",
    "Parser",
    "UnknownShape",
    "absent_fields",
    "leftovers",
    "lookup",
    "make_parser",
    "other_columns",
    "strings",
]
