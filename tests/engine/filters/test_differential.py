"""Random clusters against the real kube-scheduler; the benchmarks of the same names run more."""

from bench import differential_devices
from bench.differential import compare


def test_moorage_and_kube_scheduler_agree(plane):
    outcome = compare(plane, [100])
    assert outcome.disagreements == []
    assert 0.1 < outcome.fits / outcome.comparisons < 0.9
    assert outcome.choices


def test_they_agree_on_claims_too(plane):
    outcome = differential_devices.compare(plane, [5], pods=90)
    assert outcome.our_errors == outcome.unexplained == []
    assert outcome.disagreements < outcome.comparisons / 50
    assert 0.1 < outcome.fits / outcome.comparisons < 0.9
