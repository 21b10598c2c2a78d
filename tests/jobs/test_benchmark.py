from scripts.benchmarks import jobs


def test_the_gpu_rows_run_at_a_tiny_scale(device, monkeypatch):
    monkeypatch.setattr(jobs, "pooled", lambda n: jobs.random_sequences(n, 12))
    assert [row.job.split(",")[0] for row in jobs.gpu_rows(device, 1e-6)] == ["10 neighbours", "12 × 200 bp"]
