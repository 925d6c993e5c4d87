"""The law: read back under the same config, a written record has the ids and labels that it had.

The records are generated from a seed, in every shape, and go through every trainer and container.
"""

import json
import random
import re
from itertools import cycle, pairwise

import pytest

import tokstat
from tests.formats import shapes
from tests.formats.shapes import TOOLS, call, say
from tests.support import write_jsonl
from tokstat.formats import make_parser
from tokstat.formats.turn_places import TurnPlaces
from tokstat.sources import ReadOptions, find_inputs, plan

WORDS = ["tide", "ferry", "雨", "pier", '"no"', "é", "{a}", "42"]
CONTAINERS = ["jsonl", "json", "parquet", "arrow", "csv", "jsonl.gz", "tar", "xlsx", "tsv"]
LOADABLE = CONTAINERS[:3]
"""Those that every trainer loads."""


def dialogue(draw, number, has_calls):
    """Every text has a name of its own, by which it can be found again."""
    names = (f"r{number}m{at}x" for at in range(99))

    def text():
        return " ".join([next(names), *draw.choices(WORDS, k=draw.randint(3, 25))])

    messages = [say("system", "Be brief.")] * (draw.random() < 0.5)
    for _ in range(draw.randint(1, 6)):
        messages.append(say("user", text()))
        if has_calls and draw.random() < 0.4:
            made = call(TOOLS[0]["function"]["name"], {"port": next(names)})
            messages += [
                say("assistant", "", tool_calls=[made]),
                say("tool", json.dumps({"said": text()}, ensure_ascii=False)),
            ]
        messages.append(say("assistant", text()))
    return messages


def dialog(messages, tools=None):
    turns = [{"who": one["role"], "said": one["content"]} for one in messages]
    return {"dialog": turns}


def xtuner(messages):
    system, turns = (messages[:1], messages[1:]) if messages[0]["role"] == "system" else ([], messages)
    pairs = [
        {"input": a["content"], "output": b["content"]} for a, b in zip(turns[::2], turns[1::2], strict=True)
    ]
    return {"conversation": [({"system": system[0]["content"]} if system else {}) | pairs[0], *pairs[1:]]}


def atif(messages):
    steps = [
        {"source": one["role"].replace("assistant", "agent"), "message": one["content"]} for one in messages
    ]
    return {"schema_version": "ATIF-v1", "steps": steps}


def claude_code(messages):
    turns = [one for one in messages if one["role"] != "system"]
    return {"events": [{"type": "summary"}, *({"type": one["role"], "message": one} for one in turns)]}


def renamed(messages):
    return {"dialog": messages}


def openai_file(messages, tools=None):
    written = []
    for at, one in enumerate(messages):
        for made in one.get("tool_calls", ()):
            function = made["function"] | {"arguments": json.dumps(made["function"]["arguments"])}
            one = one | {"tool_calls": [made | {"id": f"c{at}", "function": function}]}
        written.append(one | {"tool_call_id": f"c{at - 1}"} if one["role"] == "tool" else one)
    return {"messages": written} | ({"tools": tools} if tools else {})


WRITERS = {name: write for name, write in shapes.MULTI_TURN.items() if name not in ("kto", "bare_list")}
WRITERS |= {write.__name__: write for write in (xtuner, atif, claude_code)}
OWN_WRITERS = {write.__name__: write for write in (dialog, renamed, openai_file)}
WITH_CALLS = {*shapes.AGENTIC, "openai_file"}
MAPPED = {
    "sequence_len": 4096,
    "field_messages": "dialog",
    "message_property_mappings": {"role": "who", "content": "said"},
}
QWEN = {"template": "qwen2_5"}
SETUPS = [
    *((None, {}, name) for name in WRITERS),
    ("trl", {}, "openai_file"),
    ("trl", {"assistant_only_loss": False}, "prompt_lists"),
    ("llama-factory", {"template": "qwen"}, "sharegpt"),
    ("llama-factory", {"template": "qwen"}, "alpaca"),
    ("llama-factory", {"template": "qwen", "mask_history": True}, "sharegpt"),
    ("axolotl", {"sequence_len": 4096}, "openai_file"),
    ("axolotl", MAPPED, "dialog"),
    ("ms-swift", QWEN, "ms_swift"),
    ("ms-swift", QWEN, "alpaca"),
    ("ms-swift", QWEN, "anthropic"),
    ("ms-swift", QWEN | {"columns": {"dialog": "messages"}}, "renamed"),
    ("ms-swift", QWEN | {"loss_scale": "last_round"}, "ms_swift"),
    ("openai", {}, "openai_file"),
]
UNLIKE = ("prompt_lists", "responses", "claude_code")
"""The first two leave earlier replies untrained, and the third has no system prompt."""
CASES = [
    pytest.param(
        trainer, arguments, shape, LOADABLE[at % 3] if trainer else container, id=f"{trainer}-{shape}-{at}"
    )
    for at, ((trainer, arguments, shape), container) in enumerate(zip(SETUPS, cycle(CONTAINERS)))
]


def generate(shape, seed, count=12):
    draw, write, records = random.Random(f"{shape} {seed}"), (WRITERS | OWN_WRITERS)[shape], []
    for number in range(count):
        messages = dialogue(draw, number, shape in WITH_CALLS)
        record = write(messages, TOOLS) if shape in WITH_CALLS else write(messages)
        records.append(record | {"number": number, "score": number / 2})
    return records


def read_records(path):
    options = ReadOptions()
    batches = (batch for shard in plan(find_inputs([path], options), options) for _, batch in shard.batches())
    return [value for batch in batches for value in batch.values]


def rows_of(counter, record):
    tokens = counter.inspect(record)["tokens"]
    return [(token["id"], token["trainable"]) for token in tokens]


def trained_names(counter, record):
    """The names of the replies that are trained."""
    tokens = counter.inspect(record)["tokens"]
    text = "".join(token["text"] for token in tokens if token["trainable"] and token["label"] == "assistant")
    return re.findall(r"r\d+m\d+x", text)


@pytest.fixture
def options(qwen3, encodings, trainer, arguments):
    own = {"trainer": trainer, "trainer_args": arguments} if trainer else {}
    return {"model": "gpt-4o" if trainer == "openai" else qwen3, **own}


@pytest.mark.parametrize(("trainer", "arguments", "shape", "container"), CASES)
def test_fit_and_mix_keep_the_shape_the_columns_and_what_is_trained(tmp_path, options, shape, container):
    records, counter = generate(shape, 0), tokstat.TokenCounter(**options)
    path, output = write_jsonl(tmp_path / "in.jsonl", records), tmp_path / f"out.{container}"
    lengths = [*map(counter.count, records)]
    limit = min(lengths) + 190
    assert max(lengths) > limit
    summary = tokstat.fit(
        path, max_length=limit, output=output, rejected=tmp_path / "no.jsonl", workers=1, **options
    )
    pieces, reasons = read_records(output), [one["fit_reason"] for one in read_records(tmp_path / "no.jsonl")]
    assert summary["pieces"]
    assert [why for why in reasons if not re.search("tokens, over|train nothing|follows up", why)] == []
    assert max(map(counter.count, pieces)) <= limit
    assert sum(map(counter.count, pieces)) == summary["written_tokens"]
    for number, record in enumerate(records):
        own = [piece for piece in pieces if int(piece["number"]) == number]
        for piece in own:
            assert float(piece["score"]) == record["score"]
            assert {key for key, value in record.items() if value is not None} <= piece.keys()
        before, after = (
            trained_names(counter, record),
            [name for one in own for name in trained_names(counter, one)],
        )
        assert after == ([name for name in before if name in after] if summary["rejections"] else before)
        if lengths[number] <= limit:
            assert [rows_of(counter, piece) for piece in own] == [rows_of(counter, record)]
    assert summary["replies_kept"] >= 0.8 * summary["replies"]

    tokstat.mix({path: 1}, budget=len(records), by="samples", output=output, workers=1, **options)
    mixed = sorted(read_records(output), key=lambda record: int(record["number"]))
    assert [rows_of(counter, one) for one in mixed] == [rows_of(counter, one) for one in records]


@pytest.mark.parametrize(
    ("trainer", "arguments", "native"),
    [
        (None, {}, "openai_file"),
        ("trl", {}, "openai_file"),
        ("llama-factory", {"template": "qwen"}, "sharegpt"),
        ("axolotl", {"sequence_len": 4096}, "openai_file"),
        ("ms-swift", QWEN | {"columns": {"dialog": "messages"}}, "ms_swift"),
        ("openai", {}, "openai_file"),
    ],
)
def test_a_converted_record_trains_as_one_that_was_written_for_the_trainer(tmp_path, options, native):
    draw, counter = random.Random(1), tokstat.TokenCounter(**options)
    names = [name for name in WRITERS if name not in UNLIKE] * 2
    chats = [dialogue(draw, number, name in WITH_CALLS) for number, name in enumerate(names)]

    def written_by(write, name, messages):
        return write(messages, TOOLS) if name in WITH_CALLS else write(messages)

    records = [
        written_by(WRITERS[name], name, one) | {"shape": name} for name, one in zip(names, chats, strict=True)
    ]
    summary = tokstat.convert(
        write_jsonl(tmp_path / "in.jsonl", records), output=tmp_path / "out.jsonl", **options
    )
    assert summary["rejections"] == []
    for name, messages, record in zip(names, chats, read_records(tmp_path / "out.jsonl"), strict=True):
        expected = written_by((WRITERS | OWN_WRITERS)[native], name, messages)
        assert record["shape"] == name
        assert rows_of(counter, record) == rows_of(counter, expected), name


@pytest.mark.parametrize("shape", [name for name in WRITERS if name not in UNLIKE[:2]])
def test_turns_are_found_although_their_texts_repeat(shape):
    draw, read = random.Random(shape), make_parser()
    texts = ["ok", "ok", " ok", "user", "assistant", "text", '{"a": 1}']
    for number in range(30):
        messages = [
            one | {"content": draw.choice(texts + [""] * (one["role"] == "assistant"))}
            if one["role"] != "tool" and one["content"]
            else one
            for one in dialogue(draw, number, shape in WITH_CALLS)
        ]
        record = WRITERS[shape](messages, TOOLS) if shape in WITH_CALLS else WRITERS[shape](messages)
        whole = read(record).messages
        places = TurnPlaces(record, whole, read)
        starts = [at for at, one in enumerate(whole) if one["role"] == "user"]
        for start, stop in pairwise([*starts, len(whole)]):
            chosen = [*range(starts[0]), *range(start, stop)]
            assert read(places.select(chosen, (), {})).messages == [whole[at] for at in chosen]
