"""The `template` method: what `apply_chat_template` gives."""

import re

from tokstat.backends import Backend
from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.measure.methods import Method
from tokstat.measure.recipe import Recipe
from tokstat.measure.splicing import reconcile
from tokstat.media.pipeline import Expander
from tokstat.templates.chat import ChatTemplate, TemplateSetup
from tokstat.templates.forms import Placeholders
from tokstat.templates.rendered import TEMPLATE, Rendered


class Templated(Method):
    def __init__(
        self, recipe: Recipe, backend: Backend, expander: Expander, special: re.Pattern[str] | None
    ) -> None:
        super().__init__(recipe.tokenizer, backend, recipe.tags, expander.placeholder)
        self._recipe, self._backend = recipe, backend
        setup = TemplateSetup(
            recipe.tokenizer.named_tokens | recipe.template_args,
            recipe.now,
            recipe.tags,
            Placeholders(expander.placeholder, expander.pattern),
            special,
            recipe.reference,
        )
        self._templates = {use: ChatTemplate(source, setup) for use, source in recipe.templates.items()}
        wraps = recipe.tokenizer.prefix or recipe.tokenizer.suffix
        # A model's own processor tokenizes all its records, and another family's only those with media.
        self._wraps_media = bool(wraps and recipe.media.adds_special_tokens)
        self._wraps_all = self._wraps_media and recipe.media.chat_template is not None

    def fill(self, roles: tuple[str, ...], turns: list[list[str]]) -> list[Rendered | None]:
        if "default" not in self._templates or self._wraps_all or self.tokenizer.own_chat:
            return [None] * len(turns[0])
        return self._templates["default"].fill(roles, turns)

    def _choose(self, conversation: Conversation) -> ChatTemplate | None:
        if "video" in self._templates and any(item.kind == "video" for item in conversation.media):
            return self._templates["video"]
        return (conversation.tools and self._templates.get("tool_use")) or self._templates.get("default")

    def trainable_source(self, conversation: Conversation) -> str:
        template = self._choose(conversation)
        return "template" if template and template.tagged else "inferred"

    def render(self, conversation: Conversation) -> Rendered:
        template, tokenizer = self._choose(conversation), self.tokenizer
        if template is None and not tokenizer.own_chat:
            raise RecordError("the model has no chat template for such a record", "template_error")
        rendered = template.render(conversation) if template else Rendered([""], bytes([TEMPLATE]))
        if tokenizer.own_chat and not conversation.media:
            arguments = self._recipe.template_args | (conversation.template_args or {})
            messages = conversation.messages
            if template:
                messages, arguments["chat_template"] = template.adapt(messages), template.source
            return reconcile(
                rendered, self._backend.chat_ids(messages, conversation.tools, **arguments), self._backend
            )
        if self._wraps_all or (self._wraps_media and conversation.media):
            bos = tokenizer.named_tokens.get("bos_token")
            if not (bos and "".join(rendered.pieces).startswith(bos)):
                rendered.fixed = [tokenizer.prefix, *[()] * len(rendered.pieces), tokenizer.suffix]
                rendered.pieces = ["", *rendered.pieces, ""]
                rendered.codes = bytes([TEMPLATE, *rendered.codes, TEMPLATE])
        return rendered
