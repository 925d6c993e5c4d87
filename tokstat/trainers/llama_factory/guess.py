"""The format that LLaMA-Factory derives from a chat template when the config names none."""

from tokstat.conversation import Conversation
from tokstat.errors import RecordError, TokstatError
from tokstat.render import RenderSetup, open_template
from tokstat.render.prompts.format import PromptFormat
from tokstat.render.prompts.llama_factory import FORMATS
from tokstat.render.prompts.parts import TEXT

_PROBE = "{{content}}"


def guess_format(setup: RenderSetup) -> PromptFormat:
    render = open_template(setup, setup.templates)
    start = setup.named_tokens.get("bos_token", "") if setup.prefix else ""  # The tokenizer adds it itself.

    def probe(answer: bool, **contents: str) -> str:
        messages = [{"role": role, "content": content} for role, content in contents.items()]
        conversation = Conversation(messages, "messages", template_args={"add_generation_prompt": answer})
        try:
            return render(conversation).text[len(start) :]
        except RecordError as error:
            raise _unguessable(str(error)) from error

    system, user = probe(False, system=_PROBE), probe(True, user=_PROBE)
    reply = probe(False, user=_PROBE, assistant=_PROBE)[len(user) :]
    thinking = FORMATS["qwen3"].thinking if "<think>" in reply else None
    reply = reply.replace("<think>", "").replace("</think>", "").lstrip("\n")
    default_system = None
    if len(user) > len(without := probe(True, system="", user=_PROBE)):
        default_system = _inserted(without, user)
        user = user[len(system.replace(_PROBE, default_system, 1)) :]
    if not all(_PROBE in text for text in (system, user, reply)):
        raise _unguessable("it leaves out a message")
    system, user, reply = (text.replace(_PROBE, TEXT, 1) for text in (system, user, reply))
    # The user's turn is taken to end as a reply does. That moves no token, only the header's label.
    closer = TEXT + reply.partition(TEXT)[2]
    header = user.partition(closer if closer in user else TEXT)[2]
    user = user[: len(user) - len(header)]
    return PromptFormat(
        user, header, reply, system, default_system=default_system, start=start, thinking=thinking
    )


def _inserted(short: str, long: str) -> str:
    """The characters of `long` that are passed over in matching those of `short` from the left."""
    extra, matched = [], 0
    for character in long:
        if matched == len(short):
            break
        if character == short[matched]:
            matched += 1
        else:
            extra.append(character)
    return "".join(extra)


def _unguessable(cause: str) -> TokstatError:
    return TokstatError(
        f"the config has no `template`, and LLaMA-Factory cannot derive one from the model's: {cause}. "
        "Set `template`."
    )
