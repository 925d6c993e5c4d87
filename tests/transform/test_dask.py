import tokstat
from tests.cluster import local_client
from tests.support import chat, write_jsonl


def test_a_cluster_writes_the_same_bytes(tmp_path, small_shards):
    records = [chat(*[f"Turn {at} " + "word " * (at % 40)] * 6) for at in range(150)]
    path, output = write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl"
    against = write_jsonl(tmp_path / "test.jsonl", [records[30]])

    def written(**options):
        summaries = [tokstat.fit(path, tokenizer="simple", max_length=90, output=output, **options)]
        fitted = output.read_bytes()
        mixing = {"tokenizer": "simple", "budget": "3k", "against": against}
        summaries.append(tokstat.mix({path: 1}, output=output, **mixing, **options))
        return summaries, fitted, output.read_bytes()

    with local_client(n_workers=1, threads_per_worker=2) as client:
        remote = written(executor=client)
    assert remote == written(workers=1)
    assert [reason["rule"] for reason in remote[0][1]["reasons"]] == ["leaked"]
