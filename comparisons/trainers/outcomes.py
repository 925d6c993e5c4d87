"""What is compared of a case, the compact form in which it is recorded, and where two results differ.

A recorded case has its `steps`, its `packs`, a `digest` of the whole outcome, and a string for each row, in
which a space parts the sides of a pair. The side `12,30,1:Qx7bA0` has 12 untrained tokens, 30 trained and 1
untrained. After the colon, each two characters are a hash of the next 16 ids.
"""

import base64
import hashlib
import json
from array import array
from itertools import groupby, zip_longest
from pathlib import Path

from tokenizers import Tokenizer

from comparisons.trainers.cases import model_folder, read_config

RECORDED = Path(__file__).parents[2] / "tests" / "trainers" / "recorded"
BLOCK = 16


def outcome(result, config):
    """Returns each side's ids and which are trained, the packs and the steps, or that the run stops."""
    if "error" in result:
        return {"stops": True}
    # LLaMA-Factory can give a token the label EOS, so only whether it has a label counts.
    rows = [
        [[ids, [label != -100 for label in labels]] for ids, labels in sides]
        for sides in result.get("rows", ())
    ]
    if _slices_documents(config):
        # tokstat gives a sliced document as one record. The steps show that it makes as many rows.
        rows = [[[[value for (side,) in rows for value in side[column]] for column in (0, 1)]]]
    steps = None if config.get("command") == "grpo" or config.get("rl") else result["steps"]
    return {"rows": rows, "packs": result.get("packs"), "steps": steps}


def _slices_documents(config):
    entry = config.get("datasets", [{}])[0]
    return config.get("truncation_strategy") == "split" or entry.get("type") == "completion"


def compact(whole):
    """Returns an outcome in the form that is recorded."""
    if "stops" in whole:
        return whole
    return {
        "digest": hashlib.sha256(json.dumps(whole).encode()).hexdigest()[:12],
        "steps": whole["steps"],
        "packs": whole["packs"],
        "rows": [" ".join(_compact_side(*side) for side in sides) for sides in whole["rows"]],
    }


def _compact_side(ids, mask):
    runs = [0] * any(mask[:1]) + [len([*run]) for _, run in groupby(mask)]
    hashes = (hashlib.sha256(array("q", ids[at : at + BLOCK])).digest() for at in range(0, len(ids), BLOCK))
    return ",".join(map(str, runs)) + ":" + "".join(base64.b64encode(one)[:2].decode() for one in hashes)


def _expand_side(side):
    """Returns the mask, and the hash of each block of ids."""
    runs, hashes = side.split(":")
    mask = [bool(at % 2) for at, run in enumerate(runs.split(",")) for _ in range(int(run or 0))]
    return mask, [hashes[at : at + 2] for at in range(0, len(hashes), 2)]


def masks(recorded):
    """Returns, for each row of a recorded case, which tokens of each side are trained."""
    return [[_expand_side(side)[0] for side in row.split()] for row in recorded["rows"]]


def load(trainer):
    return json.loads((RECORDED / f"{trainer}.json").read_text())


def save(trainer, seed, records, date, cases):
    """Writes one line for each case, so that a diff shows which have changed."""
    about = json.dumps({"seed": seed, "records": records, "date": date})
    lines = (f"{json.dumps(name)}:{json.dumps(case, separators=(',', ':'))}" for name, case in cases.items())
    body = ",\n".join(lines)
    (RECORDED / f"{trainer}.json").write_text(f'{about[:-1]}, "cases": {{\n{body}\n}}}}\n')


def difference(folder, recorded, counted, real=None):
    """Says where tokstat's result first differs from the recorded one, or returns None if they agree.

    With `real`, the trainer's whole outcome, the trainer's tokens are shown too.
    """
    whole = outcome(counted, read_config(folder))
    ours = compact(whole)
    if ours == recorded:
        return None
    if "stops" in recorded:
        return "The trainer stops, and tokstat does not."
    if "stops" in ours:
        return f"The trainer runs, and tokstat says: {counted['error']}"
    figures = [
        f"{name:8} {len(one['rows'])} rows, {one['packs']} packs, {one['steps']} steps, hash {one['digest']}"
        for name, one in (("trainer:", recorded), ("tokstat:", ours))
    ]
    row = _first_difference(recorded["rows"], ours["rows"])
    if row is None:
        return "\n".join(figures)
    if row == len(ours["rows"]):
        return "\n".join([f"The trainer has more rows than tokstat's {row}.", *figures])
    found = _row_difference(folder, row, recorded["rows"], ours["rows"], counted, whole, real)
    return "\n".join([*found, *figures])


def _row_difference(folder, row, their_rows, our_rows, counted, whole, real):
    if row == len(their_rows) or their_rows[row] in our_rows[row + 1 :]:
        return [f"{_place(folder, counted, row, 0)}: tokstat keeps this record, and the trainer does not."]
    if our_rows[row] in their_rows[row + 1 :]:
        return [f"{_place(folder, counted, row, 0)}: the trainer keeps a record before this, unlike tokstat."]
    theirs, ours = their_rows[row].split(), our_rows[row].split()
    if len(theirs) != len(ours):
        return [f"{_place(folder, counted, row, 0)}: the trainer has {len(theirs)} sides, not {len(ours)}."]
    side = _first_difference(theirs, ours)
    (their_mask, their_hashes), (our_mask, our_hashes) = map(_expand_side, (theirs[side], ours[side]))
    block = _first_difference(their_hashes, our_hashes)
    if block is None:
        start = _first_difference(their_mask, our_mask)
        what = f"the mask differs from token {start}"
    else:
        start = block * BLOCK
        what = f"the ids first differ in tokens {start} to {start + BLOCK - 1}"
    which = f", {('chosen', 'rejected')[side]} side" if len(ours) > 1 else ""
    lines = [f"{_place(folder, counted, row, start)}{which}: {what} (* is trained)."]
    tokenizer = Tokenizer.from_file(str(model_folder(folder) / "tokenizer.json"))
    for name, mask, sides, known in (
        ("trainer:", their_mask, theirs, real),
        ("tokstat:", our_mask, ours, whole),
    ):
        runs = sides[side].partition(":")[0]
        lines.append(f"{name} {len(mask)} tokens, in untrained and trained runs of {runs}")
        if known:
            lines.append(_spell(tokenizer, *known["rows"][row][side], start))
    return lines


def _first_difference(first, second):
    return next((at for at, (one, other) in enumerate(zip_longest(first, second)) if one != other), None)


def _place(folder, counted, row, token):
    """Returns the file and the line of the record that has this token."""
    if "lines" not in counted or not counted["lines"]:
        return str(folder / "d.jsonl")
    if _slices_documents(read_config(folder)):  # The outcome has all the documents in one row.
        for row, ((ids, _),) in enumerate(counted["rows"]):  # noqa: B007
            if (token := token - len(ids)) < 0:
                break
    return f"{folder / 'd.jsonl'}:{counted['lines'][row]}"


def _spell(tokenizer, ids, mask, start):
    shown = range(max(start - 4, 0), min(start + BLOCK, len(ids)))
    words = (f"{tokenizer.id_to_token(ids[at]) or ids[at]}{'*' * mask[at]}" for at in shown)
    return f"         from token {shown.start}: {' '.join(words)!r}"
