"""The prompt format that ms-swift chooses for a run, and the options that change it."""

import os
from dataclasses import replace

from tokstat.render.prompts.checks import missing_tokens
from tokstat.render.prompts.format import PromptFormat
from tokstat.render.prompts.ms_swift import format_names, load_format, why_left_out
from tokstat.render.prompts.ms_swift_tools import MS_SWIFT_TOOLS
from tokstat.render.prompts.parts import BOS, EOS
from tokstat.text import excerpt, suggest
from tokstat.trainers.config import Config, parse_mapping
from tokstat.trainers.context import Context
from tokstat.trainers.model import Model
from tokstat.trainers.ms_swift.models import listed_model
from tokstat.trainers.ms_swift.render import SwiftRules
from tokstat.trainers.ms_swift.weights import BASES, SCALES


def read_template(
    config: Config, context: Context, model: Model, stage: str, notices: list[str]
) -> tuple[str, SwiftRules, tuple[str, ...]]:
    """The format's name, the rules for writing a record, and the tokens that are added to the tokenizer."""
    name, prompt = _template(config, context, model, stage)
    rules = _rules(config, context, model, prompt, stage)
    added = _new_tokens(config, context)
    if "jinja" in prompt.uncounted and config.get("template_backend") == "jinja":
        config.estimate("template_backend", f"is followed only in part with the template {name}")
    if "cut" in prompt.uncounted and config.get("truncation_strategy") in ("left", "right"):
        config.estimate("truncation_strategy", f"fails in ms-swift for some records with media under {name}")
    if rules.chat:
        notices += missing_tokens(prompt, (*model.tokenizer.added_tokens, *added), f"template: {name}")
    return name, rules, added


def _template(config: Config, context: Context, model: Model, stage: str) -> tuple[str, PromptFormat]:
    path = os.path.join(model.name, "args.json")  # In a checkpoint that ms-swift saved.
    stored = os.path.isdir(model.name) and context.read_text(path)
    saved = Config(parse_mapping(stored, path) if stored else {}, path)
    model_type = config.text("model_type", None) or saved.text("model_type", None)
    listed = listed_model(model, config.text("model", ""), model_type)
    if listed.caveat:
        config.estimate("model", listed.caveat)
    name = config.text("template", None) or saved.text("template", None) or listed.template
    reason = why_left_out(name)
    if (reason or name is None) and not config.flag("use_chat_template", stage != "pt"):
        config.estimate("template", "is not known, and some trim a document or leave its start untrained")
        name = "default"
    elif reason:
        advice = "Run `tokstat audit` on the training command"
        raise config.error("template", f"is {name}, which tokstat cannot count: {reason}. {advice}")
    elif name is None:
        advice = "Set it, or `model_type`. docs/ms-swift-formats.md lists the templates"
        raise config.error(
            "template", f"is not set, and ms-swift lists no single one for {model.name}. {advice}"
        )
    elif name not in format_names():
        hint = suggest(name, format_names())
        raise config.error("template", f"is {excerpt(name)!r}, which tokstat does not know.{hint}")
    prompt = load_format(name)
    return name, prompt if listed.multimodal is None else replace(prompt, multimodal=listed.multimodal)


def _rules(config: Config, context: Context, model: Model, prompt: PromptFormat, stage: str) -> SwiftRules:
    chat = config.flag("use_chat_template", stage != "pt")
    last_only = stage not in ("sft", "pt") and not (stage == "orpo" and not prompt.multimodal)
    names = config.text("loss_scale", "all" if stage == "pt" else "last_round" if last_only else "default")
    scales = [name for name in names.split("+") if name != "base"]
    base = scales.pop(0) if scales and scales[0] in BASES else "default"
    for unknown in {*scales} - {*SCALES}:
        known = f"{', '.join(BASES)}, then after a + any of {', '.join(SCALES)}"
        raise config.error("loss_scale", f"has {unknown!r}, which tokstat does not know. It knows: {known}")
    hides_empty = not config.flag("disable_ignore_empty_think", False) and "ignore_empty_think" not in scales
    if hides_empty and prompt.thinking and prompt.thinking.native and prompt.thinking.empty:
        scales.append("ignore_empty_think")
    written = prompt.start + prompt.reply + (prompt.end or "") if chat else EOS
    for mark, token in ((BOS, "bos_token"), (EOS, "eos_token")):
        if mark in written and token not in model.tokens:
            raise config.error("template", f"needs the tokenizer's {token}, and {model.name} has none")
    if (system := _system(config, context)) is not None and not (chat and prompt.system):
        raise config.error("system", "is set, but ms-swift has no place for it in this format")
    prefix = config.text("response_prefix", None)
    return SwiftRules(
        prompt,
        base,
        tuple(scales),
        chat,
        config.flag("strict", False),
        system,
        config.choice("agent_template", MS_SWIFT_TOOLS, None),
        prefix and prefix.replace("\\n", "\n"),
        config.flag("enable_thinking", None),
        config.flag("preserve_thinking", None),
        config.flag("add_non_thinking_prefix", True),
        stage == "grpo",
    )


def _system(config: Config, context: Context) -> str | None:
    if (system := config.text("system", None)) and system.endswith(".txt"):
        return context.named_text(config, "system", system)
    return system and system.replace("\\n", "\n")


def _new_tokens(config: Config, context: Context) -> tuple[str, ...]:
    tokens = []
    for given in config.texts("new_special_tokens", []):
        listed = given.endswith(".txt")
        tokens += context.named_text(config, "new_special_tokens", given).split() if listed else [given]
    return tuple(filter(None, tokens))
