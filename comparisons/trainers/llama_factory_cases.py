import json

from comparisons.trainers import formats
from comparisons.trainers.data import Case, Data, sharegpt, with_media
from comparisons.trainers.models import TEXT_MODELS

ROLES = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}
ROLES |= {"system_tag": "system", "observation_tag": "tool", "function_tag": "function"}
SHAREGPT = {"formatting": "sharegpt", "columns": {"messages": "conversations", "tools": "tools"}}
PAIR = {"chosen": "chosen", "rejected": "rejected"}
ALPACA = {"prompt": "instruction", "query": "input", "response": "output"}


def _model(template, usual):
    media = formats.LLAMA_FACTORY_MEDIA.get(template)
    if not media:
        return usual
    if "video" in media:
        return "qwen2_vl" if template == "qwen2_vl" else "qwen3_vl"
    return template if template in ("gemma3", "qwen2_audio") else "pixtral"


def _case(name, model, records, entry, **config):
    config = {"model_name_or_path": f"../../models/{model}", "dataset_dir": ".", "dataset": "d", **config}
    files = {"d.jsonl": records, "dataset_info.json": {"d": {"file_name": "d.jsonl", **entry}}}
    return Case(name, {"stage": "sft"} | config, files)


def _dialogue(data, template, tool_format=None):
    turns, tools = sharegpt(data.chat()), ""
    if data.chance(0.4):
        calls = data.calls(1 if (tool_format or template) in formats.ONE_CALL_A_TURN else 2)
        text = json.dumps(calls if len(calls) > 1 else calls[0])
        if template not in formats.CALLS_WITHOUT_TEXT:
            opening, closing = (
                ("<think>", "</think>") if template == "glm4_7" else ("<think>\n", "\n</think>\n\n")
            )
            text = data.pick(
                [text, f"{opening}So.{closing}{text}", f"Let me see. <tool_call>{text}</tool_call>"]
            )
        turns[-1:-1] = [
            {"from": "function_call", "value": text},
            {"from": "observation", "value": data.text()},
        ]
        tools = json.dumps(data.tools() if data.chance(0.9) else [])
    if data.chance(0.08):
        turns.pop(data.pick([-1, -2]))
    return {"conversations": turns, "tools": tools}


def _pair(data, template):
    record = _dialogue(data, template)
    sides = {side: {"from": "gpt", "value": data.reply(60)} for side in PAIR}
    return record | {"conversations": record["conversations"][:-1], **sides}


def _settings(data, template):
    settings = data.options(
        cutoff_len=[24, 61, 130, 400],
        enable_thinking=[None, None, False, "null"],
        preserve_thinking=[None, None, True],
        default_system=[None, None, "", "Be kind."],
    )
    mask = data.pick(
        [None, "mask_history", None if template in formats.NO_TRAIN_ON_PROMPT else "train_on_prompt"]
    )
    return {key: None if value == "null" else value for key, value in settings.items()} | (
        {mask: True} if mask else {}
    )


def cases(seed, records):
    data = Data(seed)

    def many(make, *arguments, count=records):
        return [make(*arguments) for _ in range(count)]

    for template in formats.LLAMA_FACTORY:
        whole = many(_dialogue, data, template)
        yield _case(
            f"{template}-whole",
            _model(template, "pieces"),
            whole,
            SHAREGPT,
            template=template,
            cutoff_len=9999,
        )
        model, settings = _model(template, data.pick(TEXT_MODELS)), _settings(data, template)
        yield _case(
            f"{template}-cut", model, many(_dialogue, data, template), SHAREGPT, template=template, **settings
        )
        entry = SHAREGPT | {"ranking": True, "columns": SHAREGPT["columns"] | PAIR}
        model, settings = _model(template, data.pick(TEXT_MODELS)), _settings(data, template)
        yield _case(
            f"{template}-dpo",
            model,
            many(_pair, data, template),
            entry,
            template=template,
            stage="dpo",
            **settings,
        )
        if media := formats.LLAMA_FACTORY_MEDIA.get(template):
            columns = {"messages": "messages"} | {f"{kind}s": f"{kind}s" for kind in media}
            entry = {"formatting": "sharegpt", "columns": columns, "tags": ROLES}
            pixels = data.options(
                image_max_pixels=[None, 20_000], video_fps=[None, 1.0], video_maxlen=[None, 4]
            )
            listed = many(with_media, data, media, count=6)
            yield _case(f"{template}-media", _model(template, ""), listed, entry, template=template, **pixels)
    for name in formats.LLAMA_FACTORY_TOOLS:
        template = data.pick(["qwen3", "glm4", "phi4_mini"])
        listed = many(_dialogue, data, template, name)
        yield _case(f"tool-format-{name}", "pieces", listed, SHAREGPT, template=template, tool_format=name)
    for model in TEXT_MODELS:
        yield from _shapes(data, model, many)
    short = [{"instruction": data.text(60), "input": "", "output": data.text()} for _ in range(2300)]
    for at, record in enumerate(short):
        record["output"] = record["output"] if at % 50 else None
    yield _case("packing", "pieces", short, {}, template="llama3", cutoff_len=128, packing=True)
    yield _case(
        "packing-neat",
        "bytes",
        short,
        {},
        template="gemma2",
        cutoff_len=200,
        neat_packing=True,
        preprocessing_batch_size=300,
        preprocessing_num_workers=3,
    )
    for packing in (None, True):
        entry, given = {"columns": {"prompt": "instruction"}}, {"packing": packing} if packing else {}
        yield _case(f"packing-pt-{packing}", "pieces", short, entry, stage="pt", cutoff_len=100, **given)
    yield from _fatal()


def _shapes(data, model, many):
    def with_history():
        history = [[data.text(), data.reply()] for _ in range(data.pick([0, 1, 2]))]
        return data.alpaca() | {"history": history, "system": data.pick(["", data.text()])}

    def labelled():
        return {"messages": data.chat(), "label": data.chance(0.5)}

    def agent():
        return {
            "messages": data.pick([data.agent, data.chat])(),
            "tools": data.pick(["", json.dumps(data.tools())]),
        }

    def compared():
        return data.alpaca() | {
            "chosen": data.reply(),
            "rejected": data.reply() if data.chance(0.9) else None,
        }

    columns = ALPACA | {"history": "history", "system": "system"}
    yield _case(
        f"history-{model}", model, many(with_history), {"columns": columns}, template="qwen3", max_samples=9
    )
    yield _case(f"guessed-{model}", model, many(with_history), {"columns": columns}, cutoff_len=90)
    entry = {"columns": ALPACA | PAIR, "ranking": True}
    yield _case(f"reward-{model}", model, many(compared), entry, template="llama3", stage="rm", cutoff_len=50)
    entry = {"formatting": "sharegpt", "columns": {"messages": "messages", "kto_tag": "label"}, "tags": ROLES}
    template = data.pick(["qwen3", "glm4"])
    yield _case(f"kto-{model}", model, many(labelled), entry, template=template, stage="kto", cutoff_len=70)
    entry = {"formatting": "openai", "columns": {"messages": "messages", "tools": "tools"}, "tags": ROLES}
    yield _case(
        f"openai-{model}", model, many(agent), entry, template="qwen3", add_special_tokens="answer, <b>"
    )
    for template in ("llama3", "qwen", "default"):
        documents = [{"text": data.text(60) + data.pick(["", "<pad> a", "</s>"])} for _ in many(int)]
        yield _case(
            f"pt-{model}-{template}",
            model,
            documents,
            {"columns": {"prompt": "text"}},
            stage="pt",
            template=template,
            packing=False,
            cutoff_len=40,
        )


def _fatal():
    """Each has a record that stops the run."""
    asked, answered = {"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}
    good = {"conversations": [asked, answered], "tools": ""}
    for name, record in {
        "call": {"conversations": [asked, {"from": "function_call", "value": "now()"}]},
        "arguments": {"conversations": [asked, {"from": "function_call", "value": '{"name": "now"}'}]},
        "tools": {"tools": "now()"},
        "parameters": {"tools": '[{"name": "now"}]'},
        "content": {"conversations": [asked, {"from": "gpt", "value": None}]},
        "messages": {"conversations": None},
    }.items():
        yield _case(f"stops-{name}", "bytes", [good, good | record], SHAREGPT, template="chatml")
