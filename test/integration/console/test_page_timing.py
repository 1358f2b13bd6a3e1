from support.harnesses.cli import run_cli

from drci_ros.bench import page_timing


def test_seeking_benchmark_prints_a_row_for_each_video(monkeypatch):
    monkeypatch.setattr(page_timing, "ENCODINGS", [page_timing.Encoding(4, 2, 1)])
    monkeypatch.setattr(page_timing, "DURATIONS_MINUTES", [1])
    for name in ("SEEK_COUNT", "SCENE_IMAGE_COUNT"):
        monkeypatch.setattr(page_timing, name, 2)
    _, headings, row = run_cli("bench", "--seeking").splitlines()
    assert "max seek ms" in headings
    assert row.split()[:3] == ["4", "2", "1"]
