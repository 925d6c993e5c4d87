"""Running a template on symbols in the place of content, to learn what it does with any content.

A symbol is one private-use character that stands for any text that is not blank. Every operation
that a template can apply to a value passes through this sandbox. Copying a symbol is free. Looking
for a literal in one is answered "absent", and recorded as a guard that real content has to pass.
Stripping whitespace makes a derived symbol. Anything else raises `Opaque`, so a result is either
true for all content that passes the guards, or not given.
"""

import operator
import re
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import Any, NamedTuple, NoReturn

from jinja2 import Undefined, nodes
from jinja2.runtime import Context, Macro
from jinja2.visitor import NodeTransformer
from markupsafe import Markup

from tokstat.conversation import Message
from tokstat.templates.sandbox import DictBuilder, Generation, PublicNamespace, Sandbox

FIRST_SYMBOL = 0xF0000
SYMBOL = re.compile("[\U000f0000-\U000fffff]")
_ESCAPED_SYMBOL = "\\U000f"  # What `repr` makes of one; real content would be quoted in its own way.

_TYPE_TESTS = {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number",
               "boolean", "true", "false", "integer", "float", "callable"}  # fmt: skip
_COMPARING_TESTS = {"eq": "eq", "equalto": "eq", "==": "eq", "ne": "ne", "!=": "ne", "in": "in"}
# These move items about, and look into them only through other filters and tests.
_LIST_FILTERS = {"length", "count", "list", "first", "last", "reverse", "items", "join", "map",
                 "select", "reject", "selectattr", "rejectattr"}  # fmt: skip
_STRIPS = {"strip", "lstrip", "rstrip"}
_SEARCHES = {"startswith", "endswith", "split", "rsplit", "replace", "partition", "rpartition"}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda left, right: left in right,
    "notin": lambda left, right: left not in right,
}


class Opaque(Exception):
    """The result depends on the content in a way that no guard captures."""


class Derived(NamedTuple):
    parent: int
    method: str
    characters: str | None


class Trace(NamedTuple):
    text: str
    derived: list[Derived]
    """The symbols after those of the messages."""
    guards: set[tuple[int, str]]
    """A message's index, and a literal that its content must not hold."""


class _SomeLength:
    """The length of a text that holds a symbol: at least one, and nothing more is known."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise Opaque

    __str__ = __repr__ = __format__ = __eq__ = __ne__ = __hash__ = _refuse


def _symbolic(value: Any) -> bool:
    if isinstance(value, str):
        if _ESCAPED_SYMBOL in value:
            raise Opaque
        return bool(SYMBOL.search(value))
    if isinstance(value, dict):
        return any(map(_symbolic, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_symbolic, value))
    # Generators, namespaces and the like cannot be looked into, so they may hold anything.
    return not (value is None or isinstance(value, int | float | range | Undefined))


def _concrete(value: Any) -> Any:
    if _symbolic(value):
        raise Opaque
    return value


def _whole(value: Any, unpacked: bool = False) -> Any:
    """Pass a value that is about to be sliced or iterated, unless that would take a symbolic text apart,
    or show the order of a message's keys, which differs between records."""
    if isinstance(value, str | dict):
        return _concrete(value)
    return [_whole(item) for item in value] if unpacked else value


class _Instrument(NodeTransformer):
    """Routes the operations that Jinja compiles to plain Python through filters."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = super().generic_visit(node)
        if isinstance(node, nodes.EvalContextModifier) or getattr(node, "dyn_args", None):
            raise Opaque
        if isinstance(node, nodes.Compare) and len(node.ops) == 1:
            return _through("_compare", node.expr, nodes.Const(node.ops[0].op), node.ops[0].expr)
        if isinstance(node, nodes.Compare):
            for holder in (node, *node.ops):
                holder.expr = _through("_concrete", holder.expr)  # type: ignore[attr-defined]
        elif isinstance(node, nodes.Pair):
            node.key = _through("_concrete", node.key)
        elif isinstance(node, nodes.For):
            node.iter = _through("_whole", node.iter, nodes.Const(isinstance(node.target, nodes.Tuple)))
        elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Tuple):
            node.node = _through("_whole", node.node, nodes.Const(True))
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            node.node = _through("_whole", node.node)
        return node


def _through(name: str, value: Any, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno)


class Tracer(Sandbox):
    intercepted_binops = frozenset("%*")

    def __init__(self, source: str, now: datetime) -> None:
        super().__init__(now)
        self._messages = 0
        self._derived: list[Derived] = []
        self._guards: set[tuple[int, str]] = set()
        self.filters = {name: _watch(name, rule, self._filter) for name, rule in self.filters.items()}
        self.tests = {name: _watch(name, rule, self._test) for name, rule in self.tests.items()}
        self.filters.update(_compare=self._compare, _concrete=_concrete, _whole=_whole)
        tree = _Instrument().visit(self.parse(_concrete(source)))
        self._template = self.from_string(tree.set_environment(self))

    def trace(self, messages: list[Message], variables: dict[str, Any]) -> Trace:
        """Render messages whose contents are the first symbols, in order."""
        self._messages, self._derived, self._guards = len(messages), [], set()
        text, _ = self.run(self._template, messages, None, _concrete(variables))
        _symbolic(text)
        # Inside a macro, transformers places a span by the length of the content.
        if not all(text.startswith(generated, start) for start, generated in self.generated):
            raise Opaque
        return Trace(text, self._derived, self._guards)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, str) and hasattr(obj, attribute) and attribute not in _STRIPS | _SEARCHES:
            _concrete(obj)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, str) and (not isinstance(argument, str) or hasattr(obj, argument)):
            _concrete(obj)
        return super().getitem(obj, _concrete(argument))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return super().call_binop(context, operator, _concrete(left), _concrete(right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        given = [value for key, value in kwargs.items() if key not in ("_loop_vars", "_block_vars")]
        if isinstance(owner, str) and _symbolic(owner):
            if given:
                raise Opaque
            return self._text_method(owner, name, *_concrete(args))
        if function is PublicNamespace or isinstance(function, DictBuilder):
            _concrete(args)
        elif isinstance(owner, dict) and name == "get":
            _concrete(args[:1])
        elif isinstance(owner, str) and name == "join":
            _whole(*args)
        elif not isinstance(function, Macro) and not isinstance(owner, Generation):
            _concrete([owner, args, given])
        return super().call(context, function, *args, **kwargs)

    def _filter(self, name: str, run: Callable[[], Any], value: Any, *arguments: Any) -> Any:
        if name in ("default", "d"):
            _concrete(arguments[1:])
            return run()
        if not isinstance(value, str):
            if name in _LIST_FILTERS:
                _whole(value)
                _concrete(arguments)
                return run()
        elif name == "string":
            return value
        elif name in ("length", "count"):
            return _SomeLength()
        elif name in ("trim", "replace"):
            return self._text_method(value, "strip" if name == "trim" else name, *_concrete(arguments))
        raise Opaque

    def _test(self, name: str, run: Callable[[], Any], value: Any, *arguments: Any) -> Any:
        if name in _COMPARING_TESTS:
            return self._compare(value, _COMPARING_TESTS[name], *arguments)
        if name in _TYPE_TESTS and not isinstance(value, _SomeLength):
            return run()
        raise Opaque

    def _compare(self, left: Any, name: str, right: Any) -> Any:
        if isinstance(left, _SomeLength) and (right == 0 or (right == 1 and name in ("lt", "gteq"))):
            return _COMPARISONS[name](1, right)
        if not _symbolic(left) and not _symbolic(right):
            return _COMPARISONS[name](left, right)
        if name in ("eq", "ne"):
            return self._equal(left, right) == (name == "eq")
        if name not in ("in", "notin"):
            raise Opaque
        if isinstance(right, list | tuple):
            return any(self._equal(left, item) for item in right) == (name == "in")
        if isinstance(right, str):
            self._guard(right, _concrete(left))
        elif not isinstance(right, dict):
            raise Opaque
        return _COMPARISONS[name](_concrete(left), right)

    def _equal(self, left: Any, right: Any) -> bool:
        if left is right and not isinstance(left, _SomeLength):
            return True
        if not _symbolic(left):
            left, right = right, left
        if not _symbolic(left):
            return bool(left == right)
        if isinstance(left, str) and isinstance(right, str):
            self._guard(left, _concrete(right).strip())
            return False
        kinds = [
            next((kind for kind in (str, list, dict) if isinstance(side, kind)), None)
            for side in (left, right)
        ]
        if kinds[0] and (kinds[0] is not kinds[1] or not right) and (kinds[1] or not _symbolic(right)):
            return False
        raise Opaque

    def _text_method(self, text: str, name: str, *arguments: Any) -> Any:
        if name in _STRIPS:
            characters = arguments[0] if arguments else None
            if characters is not None and characters.strip():
                raise Opaque
            text = getattr(text, name)(*arguments)
            if name != "rstrip":
                text = self._derive(text[0], "lstrip", characters) + text[1:]
            if name != "lstrip":
                text = text[:-1] + self._derive(text[-1], "rstrip", characters)
            return text
        if name not in _SEARCHES or not arguments or (name.endswith("with") and len(arguments) > 1):
            raise Opaque
        for literal in arguments[0] if isinstance(arguments[0], tuple) else arguments[:1]:
            if not literal:
                raise Opaque
            self._guard(text, literal)
        return getattr(text, name)(*arguments)

    def _derive(self, character: str, method: str, characters: str | None) -> str:
        if not SYMBOL.match(character):
            return character
        derived = Derived(ord(character) - FIRST_SYMBOL, method, characters)
        if derived not in self._derived:
            self._derived.append(derived)
        return chr(FIRST_SYMBOL + self._messages + self._derived.index(derived))

    def _guard(self, text: str, literal: str) -> None:
        """Make sure that `literal` occurs in the real text only where it does in the symbolic one."""
        if not literal:
            return
        around = SYMBOL.split(text)
        for at, symbol in enumerate(SYMBOL.findall(text)):
            before, after, more = around[at], around[at + 1], at + 2 < len(around)
            for split in range(1, len(literal)):
                rest = literal[split:]
                if (
                    before.endswith(literal[:split])
                    or after.startswith(rest)
                    or (more and rest.startswith(after))
                ):
                    raise Opaque  # It could lie across the symbol's edge.
            index = ord(symbol) - FIRST_SYMBOL
            while index >= self._messages:
                index = self._derived[index - self._messages].parent
            self._guards.add((index, literal))


def _watch(name: str, function: Any, on_symbols: Callable[..., Any]) -> Any:
    """Wrap a filter or a test, so that `on_symbols` decides about calls that involve a symbol."""
    skipped = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        given = [*args[skipped:], *kwargs.values()]
        if _symbolic(given):
            if kwargs and name in ("trim", "replace"):
                raise Opaque
            return on_symbols(name, lambda: function(*args, **kwargs), *given)
        result = function(*args, **kwargs)
        if isinstance(result, Markup):  # It would escape whatever is added to it.
            raise Opaque
        return result

    return watched
