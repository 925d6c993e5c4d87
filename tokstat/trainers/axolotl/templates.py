"""Which chat template axolotl uses, and which keys of a message it finds that template to read."""

import re
from collections.abc import Mapping

from tokstat.errors import TokstatError, describe
from tokstat.text import suggest
from tokstat.trainers.config import Config
from tokstat.trainers.context import Context
from tokstat.trainers.installed import package_folder
from tokstat.trainers.model import Model

_DEFAULT, _FALLBACK = "tokenizer_default", "tokenizer_default_fallback_"
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}")


def main_templates(config: Config, context: Context, model: Model) -> Mapping[str, str]:
    name = config.text("chat_template", "jinja" if config.get("chat_template_jinja") else _DEFAULT)
    templates = chosen_templates(config, name, context, model, model.templates)
    if name == "chatml" and (system := config.text("default_system_message", "")):
        return {use: text.replace("You are a helpful assistant.", system) for use, text in templates.items()}
    return templates


def chosen_templates(
    config: Config, name: str, context: Context, model: Model, usual: Mapping[str, str]
) -> Mapping[str, str]:
    source = config.text("chat_template_jinja", "")
    if model.template_given or name == _DEFAULT or (name.startswith(_FALLBACK) and usual):
        return usual
    if name == "jinja":
        if not source:
            raise config.error("chat_template_jinja", "is missing, and chat_template is jinja")
        if "{" not in source and (source := context.read_text(source) or "") == "":
            raise config.error("chat_template_jinja", "is neither a template nor a file")
        return {"default": source}
    name = name.removeprefix(_FALLBACK)
    if (folder := package_folder("axolotl", "utils/chat_templates/templates")) is None:
        raise config.error(
            "chat_template",
            f"names axolotl's own copy of {name!r}, and axolotl is not installed. "
            "Run `pip install --no-deps axolotl`, or pass --chat-template FILE",
        )
    files = {path.stem: path for path in folder.glob("*.jinja")}
    if name not in files:
        raise config.error(
            "chat_template", f"is {name!r}, which axolotl does not have.{suggest(name, files)}"
        )
    return {"default": files[name].read_text("utf-8")}


def message_keys(source: str, column: str) -> frozenset[str]:
    """The keys looked up on `message`, on a variable named as the column, or on one set from that."""
    from jinja2 import Environment, TemplateError, nodes

    try:
        tree = Environment(extensions=["jinja2.ext.loopcontrols"]).parse(_GENERATION_TAG.sub("", source))
    except (TemplateError, RecursionError) as error:
        raise TokstatError(f"the chat template is not valid Jinja: {describe(error)}. Repair it.") from error

    def root(node: nodes.Node) -> str | None:
        while isinstance(node, nodes.Getattr | nodes.Getitem):
            node = node.node
        return node.name if isinstance(node, nodes.Name) else None

    assigned = {
        one.target.name: root(one.node)
        for one in tree.find_all(nodes.Assign)
        if isinstance(one.target, nodes.Name) and root(one.node)
    }
    looped = {
        one.target.name: root(one.iter)
        for one in tree.find_all(nodes.For)
        if isinstance(one.target, nodes.Name)
    }
    names: set[str | None] = set()
    found: set[str | None] = {column}
    while found := found - names:
        names |= found
        found = {name for name, origin in assigned.items() if origin in found} | {
            looped[name] for name in found if name and looped.get(name)
        }
    names.add("message")
    keys = [(one.node, one.attr) for one in tree.find_all(nodes.Getattr)]
    keys += [
        (one.node, one.arg.value) for one in tree.find_all(nodes.Getitem) if isinstance(one.arg, nodes.Const)
    ]
    return frozenset(key for node, key in keys if isinstance(key, str) and root(node) in names)
