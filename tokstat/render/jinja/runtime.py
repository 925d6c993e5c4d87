"""All the names that a compiled template can see."""

import operator
from collections.abc import Callable
from functools import partial
from types import MappingProxyType
from typing import Any

from jinja2 import Undefined
from jinja2.utils import Namespace
from markupsafe import Markup

from tokstat.render.jinja.origins import Copy, Origins
from tokstat.render.jinja.sandbox import Sandbox

GENERATION_START, GENERATION_END = Copy(), Copy()
"""Empty pieces that stand for the two generation tags."""
# These give a value that they were given, or no string, so there is no origin to pass on.
_SELECTING_FILTERS = frozenset(
    {"default", "d", "first", "last", "attr", "min", "max", "random", "length", "count", "items", "dictsort"}
)


def _as_namespace(value: Any) -> Any:
    if not isinstance(value, Namespace):
        raise TypeError("only a namespace takes attributes")
    return value


def runtime(sandbox: Sandbox, origins: Origins) -> dict[str, Any]:
    environment = sandbox.overlay()
    context = environment.from_string("").new_context()
    first_argument = {"context": context, "eval_context": context.eval_ctx, "environment": environment}

    def bound(function: Any) -> Callable[..., Any]:
        wanted = getattr(function, "jinja_pass_arg", None)
        return partial(function, first_argument[wanted.name]) if wanted else function

    def join_filter(value: Any, d: Any = "", attribute: Any = None) -> str:
        items = value if attribute is None else filters["map"]([*value], attribute=attribute)
        return joined(origins.text(d), map(origins.text, items))

    def joined(separator: str, items: Any) -> str:
        return origins.join([piece for item in items for piece in (separator, item)][1:])

    def method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "join" and type(owner) is str and not kwargs:
            return joined(owner, *args)

        def run(value: Any, /, *args: Any, **kwargs: Any) -> Any:
            return sandbox.call(context, sandbox.getattr(value, name), *args, **kwargs)

        return (
            origins.apply(run, owner, *args, **kwargs)
            if isinstance(owner, str)
            else run(owner, *args, **kwargs)
        )

    filters = {
        name: bound(function) if name in _SELECTING_FILTERS else partial(origins.apply, bound(function))
        for name, function in sandbox.filters.items()
    }
    filters |= {"tojson": origins.tojson, "join": join_filter}
    environment.filters = filters  # For the filters that `map` calls.
    return {
        "__builtins__": {},
        **{
            builtin.__name__: builtin
            for builtin in (isinstance, type, len, enumerate, slice, str, dict, list)
        },
        **{name: getattr(origins, name) for name in ("text", "join", "block", "add", "apply", "objects")},
        **{
            name: getattr(origins, name)
            for name in ("strip", "lstrip", "rstrip", "split", "watch", "leave_loop", "json_pieces")
        },
        "cut": origins.slice,
        "addends": lambda *terms: (origins.add(*terms),) if Markup in map(type, terms) else terms,
        "attribute": sandbox.getattr,
        "item": sandbox.getitem,
        "call": partial(sandbox.call, context),
        "method": method,
        "filters": filters,
        "tests": {name: bound(function) for name, function in sandbox.tests.items()},
        "as_namespace": _as_namespace,
        "mod": operator.mod,
        "mul": operator.mul,
        "Undefined": Undefined,
        "UNDEFINED": Undefined(),
        "MISSING": object(),
        "MAPPINGS": (dict, MappingProxyType),
        "NONE": None,
        "TRUE": True,
        "FALSE": False,
        "GENERATION_START": GENERATION_START,
        "GENERATION_END": GENERATION_END,
    }
