"""Running a chat template exactly as transformers does, without importing it.

A template is a stranger's code, so it only ever runs in Jinja's immutable sandbox, on plain data.
"""

import json
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokstat.conversation import Message
from tokstat.templates.rendered import Span

_DICT_ATTRIBUTES = frozenset(dir(dict))


class Generation(Extension):
    """`{% generation %}`, which encloses what the model is trained to write."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("note"), [], [], body).set_lineno(line)

    def note(self, caller: Any) -> str:
        text: str = caller()
        sandbox: Any = self.environment
        sandbox.generated.append((sum(map(len, sandbox.output)), text))
        return text


class PublicNamespace(Namespace):
    def __init__(*args: Any, **kwargs: Any) -> None:
        Namespace.__init__(args[0])
        for name, value in dict(*args[1:], **kwargs).items():
            args[0][name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(name, str) and name.startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot hold {name!r}")
        super().__setitem__(name, value)


class DictBuilder:
    """`dict` without the attributes of the real class."""

    def __call__(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(
    x: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _with_aliases(message: Message) -> Message:
    """Templates read reasoning under two names, and transformers fills in both."""
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


class Sandbox(ImmutableSandboxedEnvironment):
    """One template's environment. It keeps the state of a render, so a thread needs its own."""

    def __init__(self, now: datetime) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols])
        self.filters["tojson"] = _tojson
        self.globals.update(
            raise_exception=_raise_exception,
            strftime_now=lambda format: now.strftime(format),
            dict=DictBuilder(),
            namespace=PublicNamespace,
        )
        self.output: list[str] = []
        self.generated: list[tuple[int, str]] = []
        self._verdicts: dict[tuple[type, str], bool] = {}

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `message.role` would otherwise cost an AttributeError before it is tried as a key.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        key = type(obj), attr  # All that the sandbox's own, slow verdict depends on.
        if key not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]

    def run(
        self,
        template: jinja2.Template,
        messages: list[Message],
        tools: list[Any] | None,
        variables: dict[str, Any],
    ) -> tuple[str, list[Span]]:
        """The text, and the spans that its generation tags enclose."""
        messages = [message if len(message) == 2 else _with_aliases(message) for message in messages]
        self.output, self.generated = [], []
        context = {**self.globals, "documents": None, **variables, "messages": messages, "tools": tools}
        for block in template.root_render_func(template.new_context(context, shared=True)):
            self.output.append(block)
        return "".join(self.output), [(start, start + len(text)) for start, text in self.generated]
