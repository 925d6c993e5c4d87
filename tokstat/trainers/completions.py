"""Prompts and completions as TRL's trainers tokenize them, which axolotl's DPO does too."""

from tokstat.conversation import Conversation
from tokstat.segments import CLOSER, TEMPLATE, Piece, Segments, content_code, turn_code


def exchange(prompt: str, completion: str, shape: str, rendered: Segments) -> Conversation:
    """A prompt and a completion that are plain strings."""
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
    rendered.verbatim = True
    return Conversation(messages, shape, completion_start=1, rendered=rendered)


def reply_pieces(text: str, eos: str, turn: int = 1) -> list[Piece]:
    """It ends in one EOS, whether or not it had one."""
    return [
        (text.removesuffix(eos), content_code(turn, "assistant"), ()),
        (eos, turn_code(turn, "assistant") | CLOSER | TEMPLATE, ()),
    ]
