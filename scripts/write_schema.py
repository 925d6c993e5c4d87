"""Write tokstat/report/report.schema.json from the types in tokstat/report/schema.py.

    python -m scripts.write_schema [--check]

With --check it writes nothing, and exits with 1 if the file is out of date.
"""

import inspect
import json
import re
import sys
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, get_origin, is_typeddict

from tokstat.report import schema

TARGET = Path(schema.__file__).with_name("report.schema.json")
SCALARS = {
    Any: {},
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer", "minimum": 0},
    float: {"type": "number", "minimum": 0},
}
FIELD = re.compile(r"((?:^    #: .*\n)*)^    (\w+): .*?(?:  #: (.*))?$", re.MULTILINE)


def descriptions(kind):
    """Each key's `#:` comment, from above it or from the end of its line. Inherited keys come first."""
    source = inspect.getsource(kind)
    base = re.match(r"class \w+\((\w+)\)", source)[1]  # A TypedDict forgets its base before Python 3.12.
    found = {} if base == "TypedDict" else descriptions(getattr(schema, base))
    for above, key, beside in FIELD.findall(source):
        found[key] = beside or " ".join(above.replace("#:", "").split())
    return found


def object_rule(kind, definitions):
    described = descriptions(kind)
    if undescribed := [key for key in kind.__annotations__ if not described.get(key)]:
        sys.exit(f"{kind.__name__} needs a `#:` comment for {', '.join(undescribed)}")
    return {
        **({"description": " ".join(kind.__doc__.split())} if kind.__doc__ else {}),
        "type": "object",
        "required": [key for key in kind.__annotations__ if key in kind.__required_keys__],
        "properties": {
            key: rule(inner, definitions) | {"description": described[key]}
            for key, inner in kind.__annotations__.items()
        },
    }


def rule(kind, definitions):
    """The schema of a type. The TypedDicts that it refers to are added to `definitions`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        definitions[kind.__name__] = object_rule(kind, definitions)
        return {"$ref": f"#/$defs/{kind.__name__}"}
    if origin is NotRequired:
        return rule(arguments[0], definitions)
    if origin is Annotated:
        merged = rule(arguments[0], definitions) | {arguments[1]: arguments[2]}
        return {keyword: value for keyword, value in merged.items() if value is not None}
    if origin in (Union, UnionType):
        # Written out, since `anyOf` would keep a validator from naming the key that is wrong.
        (inner,) = set(arguments) - {NoneType}
        own = object_rule(inner, definitions) if is_typeddict(inner) else rule(inner, definitions)
        return own | {"type": [own["type"], "null"]}
    if origin is Literal:
        return {"enum": [*arguments]}
    if origin is list:
        return {"type": "array", "items": rule(arguments[0], definitions)}
    if origin is dict:
        keys, values = get_args(arguments[0]), rule(arguments[1], definitions)
        return {
            "type": "object",
            **({"required": [*keys]} if keys else {}),
            **({"additionalProperties": values} if values else {}),
        }
    return SCALARS[kind]


def main():
    definitions = {}
    whole = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "tokstat report"}
    whole |= object_rule(schema.ReportData, definitions) | {"$defs": definitions}
    text = json.dumps(whole, indent=2) + "\n"
    if "--check" not in sys.argv:
        TARGET.write_text(text, encoding="utf-8")
    elif TARGET.read_text(encoding="utf-8") != text:
        sys.exit(f"{TARGET.name} is out of date. Run `python -m scripts.write_schema`.")


if __name__ == "__main__":
    main()
