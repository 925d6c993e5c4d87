"""Prompts and completions as TRL's trainers tokenize them, which axolotl's DPO does too."""

import numpy as np

from tokstat.arrays import Ints
from tokstat.conversation import Conversation
from tokstat.segments import CLOSER, TEMPLATE, Piece, Segments, content_code, turn_code
from tokstat.tokens.batch import TokenBatch


def exchange(prompt: str, completion: str, shape: str, rendered: Segments) -> Conversation:
    """A prompt and a completion that are plain strings."""
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
    return Conversation(messages, shape, completion_start=1, rendered=rendered)


def reply_pieces(text: str, eos: str, turn: int = 1) -> list[Piece]:
    """It ends in one EOS, whether or not it had one."""
    return [
        (text.removesuffix(eos), content_code(turn, "assistant"), ()),
        (eos, turn_code(turn, "assistant") | CLOSER | TEMPLATE, ()),
    ]


def prompt_lengths(batch: TokenBatch) -> Ints:
    """For each sequence, the tokens before the first that its prompt alone does not have."""
    lengths = np.zeros(len(batch.total), np.int64)
    for at in batch.prompts:
        prompt, whole = batch.prompt_ids(at), batch.ids(at)
        shorter = min(len(prompt), len(whole))
        differences = np.flatnonzero(prompt[:shorter] != whole[:shorter])
        lengths[at] = differences[0] if len(differences) else shorter
    return lengths
