from experiments.__main__ import main


def test_an_experiment_gives_the_same_on_a_cluster(cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTIVENOM_DATA", raising=False)
    for name, more in (("local", []), ("spread", ["--ray", cluster.address])):
        assert main(["h4", "--scale", "smoke", "--work", str(tmp_path / name), *more]) == 0
    local, spread = ((tmp_path / name / "smoke/results/h4.json").read_text() for name in ("local", "spread"))
    assert local == spread
    assert not list((tmp_path / "spread/smoke").glob("events-*"))  # the workers trained them
