"""Read files as the runner does."""

import pickle
from dataclasses import dataclass, field

from tokstat.errors import RecordError
from tokstat.sources import ReadOptions, find_inputs, open_writer, plan

BAD = "<invalid>"


def chat(number, text="Hello"):
    turns = [{"role": "user", "content": f"{text} {number}"}, {"role": "assistant", "content": "Hi"}]
    return {"messages": turns}


CHATS = [chat(number) for number in range(3)]


@dataclass
class Result:
    values: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    places: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    damage: list = field(default_factory=list)
    notices: set = field(default_factory=set)
    container: str = field(default="", compare=False)
    weight: int = 0


def collect(shards):
    result, cursors, indices = Result(), {}, {}
    for shard, batch in (pair for sent in shards for pair in pickle.loads(pickle.dumps(sent)).batches()):
        cursor = cursors.get(shard.file, 0)
        index = indices.get(shard.file, 0) + batch.skipped_records
        for offset, (value, line) in enumerate(zip(batch.values, batch.lines, strict=True)):
            if isinstance(value, RecordError):
                result.errors.append(str(value))
            result.values.append(BAD if isinstance(value, RecordError) else value)
            result.lines.append(cursor + line)
            result.places.append((shard.file, index + offset))
        result.notes += [(cursor + batch.lines[position], code) for position, code, _ in batch.notes]
        result.notices.update(batch.notices)
        if batch.damage:
            result.damage.append((cursor + batch.damage[0], batch.damage[1]))
        cursors[shard.file] = cursor + batch.line_span
        indices[shard.file] = index + len(batch.values)
        result.container = max(result.container, batch.container, key=len)
        result.weight += shard.weight
    return result


def read(*paths, part=None, positions=False, **settings):
    options = ReadOptions(**settings)
    return collect(plan(find_inputs(paths, options), options, part, positions))


def read_bytes(folder, data, **settings):
    """Read `data` from a file whose name says nothing, and check that the size of shards does not matter."""
    path = folder / "data"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    result = read(path, **settings)
    assert repr(read(path, shard_bytes=max(7, len(data) // 40), **settings)) == repr(result)
    return result


def split(paths, out, choose, **settings):
    """Write the records whose position `choose` accepts."""
    options = ReadOptions(**settings)
    inputs, done = find_inputs(paths, options), 0
    with open_writer(out, inputs, options) as writer:
        for shard in plan(inputs, options):
            for _, batch in shard.batches(raw=True):
                writer.write(batch, [choose(done + index) for index in range(len(batch.values))])
                done += len(batch.values)
    return writer.notes
