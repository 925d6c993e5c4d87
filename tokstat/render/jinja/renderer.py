"""The `template` method: what `apply_chat_template` gives."""

from dataclasses import replace

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.render.base import Renderer, RenderSetup, reconcile
from tokstat.render.jinja.template import ChatTemplate, ParsedTemplate
from tokstat.segments import TEMPLATE, Segments, pack

_MOST_VARIANTS = 256
_NO_TURN = pack([TEMPLATE])


class JinjaRenderer(Renderer):
    def __init__(self, setup: RenderSetup) -> None:
        super().__init__(setup)
        self._sources = {use: ParsedTemplate(text, setup) for use, text in setup.templates.items()}
        self._templates: dict[str | tuple[str, str], ChatTemplate] = {}
        self._one_source = self._sources.keys() == {"default"}

    def render(self, conversation: Conversation) -> Segments:
        setup, is_usual = self.setup, self._one_source and not conversation.template_args
        template = (is_usual and self._templates.get("default")) or self._template(conversation)
        if template is None and not setup.chat_ids:
            raise RecordError("the model has no chat template for such a record", "template_error")
        if template:
            segments, messages, tools = template.render(conversation)
        else:
            segments, messages, tools = Segments([""], _NO_TURN), conversation.messages, conversation.tools
        if setup.chat_ids and not conversation.media:
            arguments = {**setup.arguments, **(conversation.template_args or {})}
            if template:
                arguments["chat_template"] = template.source.text
            return reconcile(segments, setup.chat_ids(messages, tools, **arguments), setup.count)
        # A model's own processor tokenizes all its records, and another family's only those with media.
        if setup.processor_wraps and (setup.from_processor or conversation.media):
            bos = setup.named_tokens.get("bos_token")
            if not (bos and segments.text.startswith(bos)):
                fixed = [setup.prefix, *[()] * len(segments.texts), setup.suffix]
                codes = _NO_TURN + segments.codes + _NO_TURN
                return replace(segments, texts=["", *segments.texts, ""], codes=codes, fixed=fixed)
        return segments

    def _template(self, conversation: Conversation) -> ChatTemplate | None:
        use, arguments = self._use(conversation), conversation.template_args
        key = (use, repr(arguments)) if arguments else use
        template = self._templates.get(key)
        if template is None and use in self._sources:
            if len(self._templates) > _MOST_VARIANTS:
                self._templates.clear()
            variables = {**self.setup.named_tokens, **self.setup.arguments, **(arguments or {})}
            template = self._templates[key] = ChatTemplate(self._sources[use], self.setup, variables)
        return template

    def _use(self, conversation: Conversation) -> str:
        if "video" in self._sources and any(item.kind == "video" for item in conversation.media):
            return "video"
        has_tools = conversation.tools is not None or conversation.stored_tools is not None
        return "tool_use" if has_tools and "tool_use" in self._sources else "default"
