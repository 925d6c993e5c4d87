import json

from comparisons.trainers.data import Case, Data, sharegpt
from comparisons.trainers.models import TEXT_MODELS

TEMPLATES = {
    "tokenizer_default": "<|im_end|>",
    "chatml": "<|im_end|>",
    "qwen_25": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "mistral_v2v3": "</s>",
    "deepseek_v3": "<｜end▁of▁sentence｜>",
    "phi_3": "<|end|>",
    "phi_35": "<|end|>",
    "alpaca": "</s>",
}
"""With the token that ends a turn in each."""


def _case(name, model, records, entry, **config):
    usual = {
        "base_model": f"../../models/{model}",
        "datasets": [{"path": "d.jsonl", "ds_type": "json", **entry}],
        "shuffle_merged_datasets": False,
        "learning_rate": 1e-4,
        "micro_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "dataset_num_proc": 1,
    }
    padding = {"special_tokens": {"pad_token": "</s>"}} if model == "bare" else {}
    return Case(name, usual | padding | config, {"d.jsonl": records})


def _limits(data):
    return data.options(
        sequence_len=[None, 60, 150], excess_length_strategy=[None, "truncate"], num_epochs=[None, 2, 3]
    )


def cases(seed, records):
    data = Data(seed)

    def many(make, count=records):
        return [make() for _ in range(count)]

    def chat():
        return {"messages": data.chat()}

    for template, end in TEMPLATES.items():
        for model in ("pieces", "bytes"):
            entry = {"type": "chat_template"} | data.options(
                roles_to_train=[None, None, ["user", "assistant"]],
                train_on_eos=[None, "all", "last", "none"],
                drop_system_message=[None, None, True],
                split_thinking=[None, True] if template == "qwen3" else [None],
            )
            ending = data.pick([{"special_tokens": {"eos_token": end}}, {"eot_tokens": [end]}])
            settings = _limits(data) | ending | data.options(train_on_inputs=[None, None, True])
            # These templates refuse a system turn.
            listed = [
                {"messages": data.chat()[-2:]} if template in ("gemma", "mistral_v2v3") else chat()
                for _ in range(records)
            ]
            yield _case(f"{template}-{model}", model, listed, entry, chat_template=template, **settings)
    for template in ("qwen_25", "qwen3", "llama3"):
        listed = many(lambda: {"messages": data.agent(1), "tools": json.dumps(data.tools())})
        yield _case(
            f"{template}-tools",
            "bytes",
            listed,
            {"type": "chat_template"},
            chat_template=template,
            sequence_len=4096,
        )
    for model in TEXT_MODELS:
        yield from _shapes(data, model, many)
    short = many(lambda: {"instruction": data.text(60), "input": "", "output": data.text()}, 2300)
    for name, settings in {
        "flat": {"attn_implementation": "flash_attention_2"},
        "batched": {"attn_implementation": "eager"},
        "sequential": {"attn_implementation": "flash_attention_2", "sample_packing_sequentially": True},
        "groups": {
            "attn_implementation": "flash_attention_2",
            "sample_packing_group_size": 500,
            "sample_packing_bin_size": 3,
        },
    }.items():
        yield _case(
            f"packing-{name}",
            "pieces",
            short,
            {"type": "alpaca"},
            sequence_len=160,
            sample_packing=True,
            curriculum_sampling=True,
            num_epochs=2,
            **settings,
        )


def _shapes(data, model, many):
    def flagged():
        return {"messages": [message | {"train": data.chance(0.5)} for message in data.chat()]}

    def segments():
        return {"segments": [{"label": data.chance(0.5), "text": data.text()} for _ in range(4)]}

    def compared():
        return {
            "system": data.pick(["", data.text()]),
            "question": data.text(40),
            "chosen": data.text(30),
            "rejected": data.text(30),
        }

    def compared_chats():
        sides = {side: {"role": "assistant", "content": data.text(30)} for side in ("chosen", "rejected")}
        return {"messages": data.chat()[:-1], **sides}

    own = {
        "field_instruction": "instruction",
        "format": "Q: {instruction}\n{input}\nA: ",
        "no_input_format": "Q: {instruction}\nA:",
    }
    mapped = {"field_messages": "turns", "message_property_mappings": {"role": "from", "content": "value"}}
    chatml = {"chat_template": "chatml"}
    for name, (make, entry, settings) in {
        "alpaca": (data.alpaca, {"type": "alpaca"}, data.options(train_on_inputs=[None, True])),
        "custom": (data.alpaca, {"type": own | data.options(system_prompt=["", "Be kind. "])}, {}),
        "completion": (lambda: {"text": data.text(200)}, {"type": "completion"}, {}),
        "segments": (segments, {"type": "input_output"}, {}),
        "sharegpt": (lambda: {"turns": sharegpt(data.chat())}, {"type": "chat_template", **mapped}, chatml),
        "flags": (flagged, {"type": "chat_template", "message_field_training": "train"}, chatml),
    }.items():
        yield _case(f"{name}-{model}", model, many(make), entry, **settings, **_limits(data))
    for kind, make in {
        "chatml.intel": compared,
        "llama3.intel": compared,
        "chat_template.default": compared_chats,
    }.items():
        limit = data.options(sequence_len=[None, 90])
        yield _case(
            f"dpo-{kind}-{model}",
            model,
            many(make),
            {"type": kind, "split": "train"},
            rl="dpo",
            **chatml,
            **limit,
        )
