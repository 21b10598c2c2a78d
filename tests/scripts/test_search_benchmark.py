from scripts.benchmarks import harness, search


def test_the_rows_run_on_made_up_inputs(device, monkeypatch):
    markers, kinase, proteins = search.made_up(12)
    monkeypatch.setattr(search, "inputs", lambda scale: (markers[:2], kinase, proteins))
    monkeypatch.setattr(search, "SHELF_COLUMNS", 300)
    monkeypatch.setattr(harness, "repeating", False)
    rows = list(search.gpu_rows(device, 0.01))
    assert len(rows) >= 5 and not any(row.failed for row in rows)
