"""From a sequence of a sample to its `Segments`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from tokstat.conversation import Conversation
from tokstat.render import documents
from tokstat.render.base import Placeholders, Renderer, RenderSetup
from tokstat.samples import Document, Side
from tokstat.segments import Segments

__all__ = [
    "Placeholders",
    "RenderChat",
    "RenderSetup",
    "Renderer",
    "open_chat",
    "open_renderer",
    "open_template",
]

RenderChat = Callable[[Conversation], Segments]
_RENDERERS = {
    "template": ("jinja.renderer", "JinjaRenderer"),
    "mistral": ("mistral", "MistralRenderer"),
    "openai": ("openai", "OpenAIRenderer"),
    "flat": ("flat", "FlatRenderer"),
    "raw": ("flat", "RawRenderer"),
}
"""There is one for each `--method`, and Mistral's. Only the chosen one is imported."""


def _open(name: str, setup: RenderSetup) -> RenderChat:
    module, kind = _RENDERERS[name]
    renderer: Renderer = getattr(import_module(f"{__name__}.{module}"), kind)(setup)
    return renderer.render


def open_chat(setup: RenderSetup) -> RenderChat:
    """Renders a conversation by the run's method."""
    return _open("mistral" if setup.spell and setup.method == "template" else setup.method, setup)


def open_renderer(setup: RenderSetup, chat: RenderChat | None = None) -> Callable[[Side], Segments]:
    """Renders a conversation as `open_chat` does, and a document or token ids as they are."""
    chat = chat or open_chat(setup)

    def render(side: Side) -> Segments:
        if isinstance(side, Conversation):
            return chat(side)
        return documents.document(side, setup) if isinstance(side, Document) else documents.tokenized(side)

    return render


def open_template(
    setup: RenderSetup, templates: Mapping[str, str], arguments: Mapping[str, Any] | None = None
) -> RenderChat:
    """`apply_chat_template` as a trainer calls it, which reshapes nothing. The user's arguments win."""
    own = {name: value for name, value in setup.arguments.items() if name != "add_generation_prompt"}
    arguments = {"add_generation_prompt": False, **(arguments or {}), **own}
    return _open(
        "template",
        replace(setup, templates=templates, arguments=arguments, reshape=False, processor_wraps=False),
    )
