"""Each fault is planted in some records of sound data from transformers, and is found in just those."""

import random
import shutil
from functools import cache

import pytest

import tokstat
from tests.support import auto_tokenizer, chat
from tokstat.findings import KINDS

MODELS = ("qwen3", "smollm2", "llama3", "gemma3", "mistral_v3")
WORDS = ["plant", "garlic", "in", "autumn,", "naïve", "42", "十月", "frost?", "deep", "🌱", "soil."]
counter_of = cache(tokstat.TokenCounter)


def conversation(rng):
    turns = 2 * rng.randint(1, 3)
    return chat(*(" ".join(rng.choices(WORDS, k=rng.randint(3, 6))) + " now" for _ in range(turns)))[
        "messages"
    ]


def render(tokenizer, messages, cue=False):
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=cue)


def tokenized(tokenizer, messages):
    """With a label for the last reply, up to its EOS."""
    whole = render(tokenizer, messages).rstrip("\n")
    encoded = tokenizer(whole, add_special_tokens=False)
    ids, start = encoded["input_ids"], encoded.char_to_token(whole.rindex(messages[-1]["content"]))
    return {"input_ids": ids, "labels": [-100] * start + ids[start:]}


def changed(change):
    """`change` takes the tokenizer, the ids and the labels, and gives the last two."""

    def plant(tokenizer, messages):
        ids, labels = change(tokenizer, *tokenized(tokenizer, messages).values())
        return {"input_ids": ids, "labels": labels}

    return plant


def inverted(_, ids, labels):
    return ids, [token if label == -100 else -100 for token, label in zip(ids, labels, strict=True)]


def padded(tokenizer, messages, label=-100):
    ids, labels = tokenized(tokenizer, messages).values()
    mask = [1] * len(ids) + [0, 0]
    return {
        "input_ids": ids + [tokenizer.pad_token_id] * 2,
        "labels": [*labels, label, label],
        "attention_mask": mask,
    }


def text(tokenizer, messages, cue=False):
    """Without the BOS that the tokenizer adds."""
    added = tokenizer.decode(tokenizer("")["input_ids"])
    return {"text": render(tokenizer, messages, cue).removeprefix(added)}


def plain_text(tokenizer, messages):
    return {"text": " ".join(message["content"] for message in messages)}


def strings(space):
    return lambda _, messages: {
        "prompt": f"{messages[0]['content']}\nAnswer:" + " " * space,
        "completion": " " * (not space) + f"plant {messages[1]['content']}",
    }


def unweighted(_, messages):
    return {"messages": [{**one, "weight": 0} if one["role"] == "assistant" else one for one in messages]}


def foreign(tokenizer, messages):
    return {"text": f"<｜User｜>{messages[0]['content']}<｜Assistant｜>{messages[1]['content']}"}


def as_messages(_, messages):
    return {"messages": messages}


# The code, the trainer, and what makes a sound record and a faulty one.
FAULTS = [
    ("never_stops", None, tokenized, changed(lambda t, ids, labels: (ids[:-1], labels[:-1]))),
    ("end_of_turn_untrained", None, padded, changed(lambda t, ids, labels: (ids, [*labels[:-1], -100]))),
    ("nothing_trained", None, tokenized, changed(lambda t, ids, labels: (ids, [-100] * len(ids)))),
    ("nothing_trained", None, as_messages, unweighted),
    ("labels_shifted", "trl", tokenized, changed(lambda t, ids, labels: (ids, [*labels[1:], -100]))),
    ("labels_shifted", None, tokenized, changed(lambda t, ids, labels: (ids, [-100, *labels[:-1]]))),
    (
        "labels_shifted",
        None,
        tokenized,
        changed(lambda t, ids, labels: (ids, sorted(labels, key=(-100).__eq__))),
    ),
    (
        "negative_label",
        None,
        tokenized,
        changed(lambda t, ids, labels: (ids, [max(one, -1) for one in labels])),
    ),
    ("reply_untrained", None, tokenized, lambda t, messages: changed(inverted)(t, messages[:2])),
    (
        "padding_trained",
        None,
        padded,
        changed(lambda t, ids, labels: (ids + [t.pad_token_id] * 2, [*labels, 7, 7])),
    ),
    ("padding_trained", None, padded, lambda t, messages: padded(t, messages, t.pad_token_id)),
    (
        "padding_trained",
        "trl",
        tokenized,
        changed(lambda t, *both: [one + [t.pad_token_id] * 5 for one in both]),
    ),
    ("unknown_id", None, tokenized, changed(lambda t, *both: [[*one[:-2], len(t), one[-1]] for one in both])),
    ("double_eos", None, tokenized, changed(lambda t, *both: [[*one, t.eos_token_id] for one in both])),
    ("double_bos", None, text, lambda t, messages: {"text": render(t, messages)}),
    ("ends_in_cue", None, text, lambda t, messages: text(t, messages, True)),
    ("foreign_markers", "trl", plain_text, foreign),
    ("already_rendered", None, plain_text, text),
    ("prompt_not_prefix", "trl", strings(False), strings(True)),
]


def applies(code, name):
    if code == "double_bos":
        return name not in ("qwen3", "smollm2")  # These add none.
    return (code, name) != ("ends_in_cue", "mistral_v3")  # It has no cue.


@pytest.mark.parametrize(
    ("name", "code", "trainer", "sound", "faulty"),
    [(name, *fault) for name in MODELS for fault in FAULTS if applies(fault[0], name)],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_found_in_just_its_records(model_of, name, code, trainer, sound, faulty):
    rng, tokenizer = random.Random(f"{name} {code}"), auto_tokenizer(model_of(name))
    planted, records = [at % 3 == 1 for at in range(24)], []
    rng.shuffle(planted)
    for is_faulty in planted:
        records.append((faulty if is_faulty else sound)(tokenizer, conversation(rng)))
    found = counter_of(model_of(name), trainer=trainer)._columns(records)["findings"]
    assert [[one for one in codes if one == code or KINDS[one].severity != "info"] for codes in found] == [
        [code] * is_faulty for is_faulty in planted
    ]


@pytest.mark.parametrize("name", ["llama3", "gemma3"])
@pytest.mark.parametrize("trainer", [None, "trl"])
def test_a_base_model_never_stops_at_the_end_of_a_turn(model_of, name, trainer):
    base, records = model_of(name, eos="<|endoftext|>"), [chat("Why?", "Frost.")]
    assert "never_stops" in counter_of(base, trainer=trainer).measure(records[0])["findings"]
    assert "never_stops" not in counter_of(model_of(name), trainer=trainer).measure(records[0])["findings"]
    if trainer:
        end = auto_tokenizer(model_of(name)).eos_token
        cured = tokstat.TokenCounter(base, trainer=trainer, trainer_args={"eos_token": end})
        assert "never_stops" not in cured.measure(records[0])["findings"]


@pytest.mark.parametrize("name", ["llama3", "gemma3"])
@pytest.mark.parametrize("trainer", [None, "trl"])
def test_a_base_model_never_stops_in_a_rendered_chat(model_of, name, trainer):
    def never_stops(model, *turns):
        record = text(auto_tokenizer(model), chat(*turns)["messages"])
        return "never_stops" in counter_of(model, trainer=trainer).measure(record)["findings"]

    base = model_of(name, eos="<|endoftext|>")
    assert never_stops(base, *"abcd") and not never_stops(model_of(name), *"abcd")
    assert never_stops(base, *"ab") == (trainer is None)  # TRL appends the EOS, and trains it.


@pytest.mark.parametrize("listing", ["generation_config.json", "config.json", None])
def test_stop_tokens_are_read_or_said_to_be_unknown(model_of, tmp_path, listing):
    folder = shutil.copytree(model_of("llama3", eos="<|endoftext|>"), tmp_path / "base")
    file = folder / "generation_config.json"
    file.rename(folder / (listing or "unused.json"))
    report = tokstat.analyze([chat("Why?", "Frost.")], model=folder)
    assert [one["code"] for one in report["findings"]] == ["never_stops"] * bool(listing)
    assert any("was taken to stop the model" in notice for notice in report["notices"]) == (not listing)


def test_one_setting_that_mends_two_faults_is_one_finding(model_of):
    def codes(**options):
        base = model_of("llama3", eos="<|endoftext|>")
        counter = tokstat.TokenCounter(base, trainer="axolotl", trainer_args=options)
        return counter.measure(chat(*"abcd"))["findings"]

    assert codes() == ["never_stops"]
    assert codes(special_tokens={"eos_token": "<|eot_id|>"}) == []


@pytest.mark.parametrize("name", MODELS)
def test_ids_and_rendered_text_read_as_their_messages_do(model_of, name):
    rng, tokenizer, counter = random.Random(name), auto_tokenizer(model_of(name)), counter_of(model_of(name))
    for _ in range(4):
        messages = conversation(rng)
        ids = tokenized(tokenizer, messages)
        assert counter.inspect(ids)["text"] == tokenizer.decode(ids["input_ids"])
        for record in (ids, text(tokenizer, messages)):
            tokens = counter.inspect(record)["tokens"]
            for role in ("user", "assistant"):
                said = "".join(one["content"] for one in messages if one["role"] == role)
                labelled = "".join(token["text"] for token in tokens if token["label"] == role)
                assert "".join(labelled.split()) == "".join(said.split())
