"""The layouts of batches that loaders give, written out by hand. In SmolLM2, 2 ends a turn and pads."""

import pickle
import subprocess
import sys
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from itertools import repeat

import numpy as np
import pytest

import tokstat
from tests.auditing.support import saved_rows
from tests.support import SMOL, auto_tokenizer, chat
from tokstat.api.agreement import compare_with_config
from tokstat.auditing import counting, epoch
from tokstat.run import runner
from tokstat.run.executors import Workers

N = -100
ROWS = [[[5, 6, 7, 2], [N, N, 7, 2]], [[8, 9, 2], [N, 9, 2]]]
IDS, LABELS = np.array([[5, 6, 7, 2], [8, 9, 2, 2]]), np.array([[N, N, 7, 2], [N, 9, 2, N]])
MASK, TRAINED = np.array([[1, 1, 1, 1], [1, 1, 1, 0]]), LABELS != N
PACK = {"input_ids": [[5, 6, 7, 2, 8, 9, 2, 2, 2]], "labels": [[N, N, 7, 2, N, 9, 2, N, N]]}
LAYOUTS = {
    "padded": [{"input_ids": IDS, "labels": LABELS, "attention_mask": MASK, "pixel_values": object()}],
    "other ids": [{"input_ids": IDS, "labels": LABELS, "ids": [17, 18], "tokens": [["a"], ["b"]]}],
    "no mask": [{"input_ids": IDS, "labels": LABELS}],
    "zeros, no mask": [{"input_ids": IDS * MASK, "labels": LABELS}],
    "zeros and positions": [{"input_ids": IDS * MASK, "labels": LABELS, "position_ids": [[0, 1, 2, 3]]}],
    "another filler": [
        {"input_ids": [[5, 6, 7, 2, 4], [8, 9, 2, 4, 4]], "labels": [[N, N, 7, 2, N], [N, 9, 2, N, N]]}
    ],
    "left, no mask": [{"input_ids": [[5, 6, 7, 2], [2, 8, 9, 2]], "labels": [[N, N, 7, 2], [N, N, 9, 2]]}],
    "left zeros": [{"input_ids": [[5, 6, 7, 2], [0, 8, 9, 2]], "labels": [[N, N, 7, 2], [N, N, 9, 2]]}],
    "shifted pack": [
        {"input_ids": [[5, 6, 7, 8, 9]], "shift_labels": [[N, 7, 2, 9, 2]], "position_ids": [[0, 1, 2, 0, 1]]}
    ],
    "rows": [{"input_ids": ids, "labels": labels} for ids, labels in ROWS],
    "ragged": [{"input_ids": [ids for ids, _ in ROWS], "labels": [labels for _, labels in ROWS]}],
    "list of rows": [[{"input_ids": ids, "labels": labels} for ids, labels in ROWS]],
    "positions": [PACK | {"position_ids": [[0, 1, 2, 3, 0, 1, 2, 0, 0]]}],
    "counted padding": [PACK | {"position_ids": [[0, 1, 2, 3, 0, 1, 2, 0, 1]], "attention_mask": [[1] * 9]}],
    "three axes": [PACK | {"position_ids": np.tile([0, 1, 2, 3, 0, 1, 2, 0, 0], (3, 1, 1))}],
    "numbered mask": [PACK | {"attention_mask": [[1, 1, 1, 1, 2, 2, 2, 0, 0]]}],
    "offsets": [PACK | {"cu_seq_lens_q": [0, 4, 7, 9]}],
    "verl": [{"input_ids": IDS, "attention_mask": MASK, "loss_mask": TRAINED}],
    "KTO": [{"input_ids": IDS, "attention_mask": MASK, "completion_mask": TRAINED, "label": [True, False]}],
    "torchtune": [{"tokens": IDS, "labels": np.array([[N, 7, 2, N], [9, 2, N, N]])}],
    "tuple": [(IDS, MASK, LABELS)],
    "OpenRLHF": [(IDS[:, None], MASK[:, None], np.array([[[0.0, 1, 1, 0]], [[1, 1, 0, 0]]]))],
    "mlx-lm": [(IDS, np.array([[2, 4], [1, 3]]))],
}


def counts(report):
    return {one["code"]: one["count"] for one in report["findings"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(layout, tmp_path):
    report = tokstat.audit(iter(LAYOUTS[layout]), model=SMOL, save=tmp_path / "rows.jsonl")
    assert saved_rows(tmp_path / "rows.jsonl") == ROWS
    assert (report["trainer"]["kept"], report["trainer"]["kept_trainable"]) == (7, 4)
    assert report["audit"]["failed"] == []


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"labels": IDS}, "padding_trained"),
        ({"labels": np.full_like(IDS, N)}, "nothing_trained"),
        ({"labels": np.array([[6, 7, 2, N], [9, 2, N, N]])}, "labels_shifted"),
        ({"input_ids": IDS + 60_000}, "unknown_id"),
    ],
)
def test_a_blocking_finding_fails_unless_it_is_ignored(change, code):
    batches = [LAYOUTS["padded"][0] | change]
    assert tokstat.audit(batches, model=SMOL)["audit"]["failed"] == [code]
    assert tokstat.audit(batches, model=SMOL, ignore=code)["audit"]["failed"] == []


def test_only_the_longest_rows_without_an_end_are_cut(tmp_path):
    def row(words):
        messages = chat("Hi", "word " * words)["messages"]
        return auto_tokenizer(SMOL).apply_chat_template(messages, return_dict=False)[:50]

    rows = [{"input_ids": ids, "labels": ids} for ids in (row(2), row(40), row(50), row(3)[:-2])]
    report = tokstat.audit(rows, model=SMOL, output=[tmp_path / "a.json", tmp_path / "a.html"])
    assert (report["trainer"]["max_length"], report["trainer"]["cut"]) == (50, 2)
    assert counts(report).items() >= {"trainer_cuts": 2, "end_of_turn_cut": 2, "never_stops": 1}.items()
    assert tokstat.Report.load(tmp_path / "a.json").data == report.data
    assert "cannot see records that were dropped" in (tmp_path / "a.html").read_text()
    for cut in (rows[:3], rows[1:3]):
        assert tokstat.audit(cut, model=SMOL)["audit"]["failed"] == ["trainer_cuts"]
    assert tokstat.audit(rows[:3], model=SMOL, ignore="trainer_cuts")["audit"]["failed"] == []


def test_a_cut_document_fails_and_blocks_of_joined_text_do_not():
    def failed(rows, **options):
        return tokstat.audit([{"input_ids": ids} for ids in rows], model=SMOL, **options)["audit"]["failed"]

    joined = [50, 60, 70, 80, 90, 100, 2] * 21
    blocks = [joined[at : at + 5] for at in range(0, len(joined), 5)]
    assert failed(blocks) == [] and failed(blocks, fail_on="trainer_cuts") == ["trainer_cuts"]
    assert failed([[50, 2], [50, 60, 2], [50, 60, 70, 80]]) == ["trainer_cuts"]


def test_a_trained_system_turn_is_named_where_the_bos_opens_its_header():
    messages = [{"role": "system", "content": "Be brief and kind to all."}, *chat("Hi", "Hello")["messages"]]
    ids = auto_tokenizer(SMOL).apply_chat_template(messages, return_dict=False)
    tokens = tokstat.TokenCounter(SMOL).inspect({"input_ids": ids})["tokens"]
    assert "".join(one["text"] for one in tokens if one["label"] == "system") == messages[0]["content"]


def test_a_dataset_that_keeps_state_gives_its_rows_again():
    class Rows:
        def __init__(self):
            self.seen, self.uses, self.queue = set(), Counter(), deque([5, 6, 7])
            self.order = np.arange(3)

        def __iter__(self):
            self.order[:] = np.roll(self.order, 1)
            self.queue.rotate()
            for at in self.order.tolist():
                self.uses[at] += 1
                if at not in self.seen:
                    self.seen.add(at)
                    yield {"input_ids": [self.queue[at], self.uses[at], 2]}

    rows = Rows()
    rows.uses[0] = 1
    expected = [*deepcopy(rows)]
    tokstat.audit(rows)
    assert [*rows] == expected and len(expected) == 3


@pytest.mark.parametrize(
    "words",
    [
        ["--dataset_name", "unknown://me:hunter2@host/data.jsonl?key=hunter2"],
        ["--dataset_name", "data", "--config", "unknown://me:hunter2@host/sft.yaml"],
    ],
)
def test_no_secret_of_a_command_reaches_the_report(words):
    command = ["trl", "sft", "--model_name_or_path", SMOL, *words]
    config = compare_with_config(command, {"trainer": {"devices": 1}}, {"batches": 1})
    assert config["agrees"] is None and "hunter2" not in config["reason"]


@pytest.mark.parametrize("layout", ["alone", "padded first", "padded last", "masked"])
def test_shifted_batches_keep_their_last_targets(layout, tmp_path):
    rows = [[5, 6, 7, 8, 9, 2], [9, 8, 7, 6, 2]]

    def padded(lists, filler, width):
        return np.array([one + [filler] * (width - len(one)) for one in lists])

    x, y = padded([row[:-1] for row in rows], 0, 7), padded([row[1:] for row in rows], N, 7)
    batches = {
        "alone": [(np.array([row[:-1]]), np.array([row[1:]])) for row in rows],
        "padded first": [(padded(rows, 2, 6)[:, :-1], padded(rows, N, 6)[:, 1:])],
        "padded last": [(x, y)],
        "masked": [(x, y, x != 0)],
    }[layout]
    report = tokstat.audit(batches, model=SMOL, save=tmp_path / "rows.jsonl")
    assert saved_rows(tmp_path / "rows.jsonl") == [[row, [N, *row[1:]]] for row in rows]
    assert (report["trainer"]["kept_trainable"], report["audit"]["failed"]) == (9, [])


def test_a_bos_that_also_pads_is_kept():
    tokenizer = deepcopy(auto_tokenizer(SMOL))
    tokenizer.pad_token = tokenizer.bos_token
    batch = {"input_ids": [[1, 5, 6, 2], [1, 1, 7, 2]], "labels": [[N, 5, 6, 2], [N, N, 7, 2]]}
    report = tokstat.audit([batch], model=tokenizer)
    assert (report["trainer"]["kept"], report["audit"]["padding"]) == (7, 1)


@pytest.mark.parametrize(("other", "limit"), [([7, 8, 9, 5], None), ([7, 8], 4), ([7, 2, 9, 5], 4)])
def test_rows_of_one_length_without_any_end_token_are_not_cut(other, limit):
    rows = [{"input_ids": ids, "labels": ids} for ids in ([5, 6, 7, 8], [6, 7, 8, 9], other)]
    report = tokstat.audit(rows, model=SMOL)
    assert (report["trainer"]["max_length"], "trainer_cuts" in counts(report)) == (limit, bool(limit))


def test_turns_are_found_under_the_template_that_llama_factory_gives_its_tokenizer():
    tokenizer = deepcopy(auto_tokenizer(SMOL))
    tokenizer.chat_template = (
        "{% for one in messages %}{% if one.role == 'user' %}"
        "{{ '<|im_start|>user\n' + one.content + '<|im_end|>\n<|im_start|>assistant\n' }}"
        "{% else %}{{ one.content + '<|im_end|>\n' }}{% endif %}{% endfor %}"
    )
    ids = tokenizer.apply_chat_template(chat("Hi", "Hello there")["messages"], return_dict=False)
    prompt = [N] * (len(ids) - 4)
    assert counts(tokstat.audit([{"input_ids": ids, "labels": prompt + ids[-4:]}], model=tokenizer)) == {}
    report = tokstat.audit([{"input_ids": ids, "labels": [*prompt, *ids[-4:-2], N, N]}], model=tokenizer)
    assert counts(report) == {"end_of_turn_untrained": 1}


def test_saved_pairs_read_back_as_the_audit_counted_them(tmp_path):
    batch = {"prompt_ids": [[5, 6]], "chosen_ids": [[7, 2]], "rejected_ids": [[8, 9, 2]]}
    report = tokstat.audit([batch], model=SMOL, save=tmp_path / "pairs.jsonl")
    assert (report["trainer"]["kept"], report["trainer"]["kept_trainable"]) == (9, 5)
    assert tokstat.analyze(tmp_path / "pairs.jsonl", model=SMOL)["preference"] == report["preference"]


def test_placeholders_and_classes_are_no_faults():
    report = tokstat.audit([{"input_ids": [[5, -200, 7, 2]], "labels": [[N, N, 7, 2]]}], model=SMOL)
    assert (report["audit"]["placeholders"], report["audit"]["failed"]) == ({"image": 1}, [])
    report = tokstat.audit([{"input_ids": IDS, "attention_mask": MASK, "labels": [0, 1]}], model=SMOL)
    assert (report["trainer"]["kept_trainable"], report["audit"]["failed"]) == (0, [])


def test_the_first_audit_of_a_process_draws_no_random_number():
    script = (
        "import random; before = random.getstate(); import tokstat\n"
        f"tokstat.audit([{{'input_ids': [5, 2]}}], model={SMOL!r})._repr_html_()\n"
        "assert random.getstate() == before"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_max_samples_ends_an_endless_stream():
    report = tokstat.audit(repeat(LAYOUTS["padded"][0]), max_samples=5)
    assert (report["total_samples"], report["trainer"]["steps"]) == (5, None)
    assert "No tokenizer was found" in report["notices"][0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("data.jsonl", "use tokstat.analyze"),
        (None, "takes a Trainer"),
        ([], "has no rows"),
        ([{"text": "Hi"}], "no token ids: it has text"),
        (["Hi"], "no token ids"),
        ([{"input_ids": [[0.5]]}], "not rows of whole numbers"),
        ([{"input_ids": IDS, "labels": LABELS[:, :3]}], "one for each token"),
        ([{"input_ids": [[5, 6], [7]], "labels": [[5, 6]]}], "2 rows of ids, and its labels have fewer"),
        ([{"input_ids": [[5, 6], None]}], "no token ids"),
        ([{"tokens": [], "labels": []}], "the row is empty"),
        ([{"prompt_ids": IDS[:1], "completion_ids": IDS}], "a prompt for each reply"),
        ([{"prompt_ids": IDS[:0], "completion_ids": IDS[:0]}], "has no rows"),
    ],
)
def test_bad_input_is_refused(data, message):
    with pytest.raises(tokstat.TokstatError, match=message):
        tokstat.audit(data)


@pytest.mark.parametrize(("code", "model"), [("role_order", SMOL), ("leaked", SMOL), ("double_bos", None)])
def test_a_rule_that_could_never_fail_is_refused(code, model):
    with pytest.raises(tokstat.TokstatError, match=f"--fail-on {code} could never fail"):
        tokstat.audit(LAYOUTS["rows"], model=model, fail_on=[code])


class PicklingPool(ThreadPoolExecutor):
    def submit(self, work, *arguments):
        return super().submit(work, *pickle.loads(pickle.dumps(arguments)))


@pytest.mark.parametrize("cut_row", [1, 45])
def test_rows_that_are_counted_while_they_are_read_give_the_same_report(monkeypatch, cut_row):
    """A cut that shows only late overturns what the first rows showed."""
    rows = [{"input_ids": [5, 6 + at % 40, 2]} for at in range(50)]
    rows[cut_row] = {"input_ids": [5, 6, 7, 8]}
    loader = pytest.importorskip("torch").utils.data.DataLoader(rows, batch_size=None)
    model = copy(auto_tokenizer(SMOL))
    model.unpicklable = threading.Lock()
    alone, passes, count = tokstat.audit(loader, model=model, workers=1), [], counting._count
    monkeypatch.setattr(epoch, "_CHUNK_RECORDS", 1)
    monkeypatch.setattr(counting, "process_pool", lambda *_: PicklingPool(1))
    monkeypatch.setattr(counting, "_count", lambda *given: passes.append(given[3].limit) or count(*given))
    monkeypatch.setattr(runner, "Workers", lambda own, stack: Workers(own.replace(workers=1), stack))
    report = tokstat.audit(loader, model=model, workers=2)
    assert passes == ([4] if cut_row == 1 else [None, 4])
    assert report.to_dict() == alone.to_dict() and report["audit"]["failed"] == ["trainer_cuts"]
