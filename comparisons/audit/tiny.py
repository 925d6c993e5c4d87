"""A tiny model, a few records, and a hook that notes what the model's `forward` gets. No tokstat here."""

import random
from itertools import pairwise

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

WORDS = ["river", "stone", "seven", "blue", "the", "of", "why", "garden", "light", "over", "é", "中"]
PAD = 0
CHATML = (
    "{% for one in messages %}<|im_start|>{{ one.role }}\n{{ one.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer():
    pipeline = Tokenizer(models.BPE())
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pipeline.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    pipeline.train_from_iterator([*WORDS, " ".join(WORDS * 2), "user", "assistant", "system"], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=pipeline,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=CHATML,
        model_input_names=["input_ids", "attention_mask"],
    )


def make_model(tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes)
    )


def exchanges(count):
    """Each is a question, a good reply and a bad one, as messages."""
    draw = random.Random(0)

    def message(role):
        return {"role": role, "content": " ".join(draw.choices(WORDS, k=draw.randint(1, 14)))}

    return [(message("user"), message("assistant"), message("assistant")) for _ in range(count)]


def sequences_in(inputs):
    """Each sequence's ids and labels, in plain Python. Labels are None if `forward` gets none."""
    for row, ids in enumerate(inputs["input_ids"].tolist()):
        labels, mask, positions = (
            inputs[name][row].tolist() if inputs.get(name) is not None else None
            for name in ("labels", "attention_mask", "position_ids")
        )
        real = [at for at in range(len(ids)) if mask is None or mask[at]]
        starts = [place for place, at in enumerate(real) if (positions[at] if positions else place) == 0]
        for start, end in pairwise([*starts, len(real)]):
            own = real[start:end]
            if any(ids[at] != PAD for at in own):  # A pack's padding has positions of its own.
                yield [[ids[at] for at in own], labels and [labels[at] for at in own]]


def watch(model, note):
    """Calls `note` with the sequences of each forward pass that trains."""

    def hook(module, arguments, named):
        if torch.is_grad_enabled():
            note([*sequences_in({"input_ids": arguments[0]} | named if arguments else named)])

    return model.register_forward_pre_hook(hook, with_kwargs=True)
