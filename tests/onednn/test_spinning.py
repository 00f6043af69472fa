"""When the process counts as crowded. Its clock, its CPUs and its preemptions are made up."""

from types import SimpleNamespace

import pytest

from dnnlfuse.onednn import spinning


def restrains(monkeypatch, cpus, teams, preemptions_a_second):
    """Over ten seconds of calls, which take the sizes of `teams` in turn."""
    now, asked = [0.0], []
    monkeypatch.setattr(spinning, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(spinning, "_preemptions", lambda: int(now[0] * preemptions_a_second))
    monkeypatch.setattr(spinning, "_user_has_chosen", lambda: False)
    system = SimpleNamespace(sched_getaffinity=lambda _: range(cpus), register_at_fork=lambda **_: None)
    monkeypatch.setattr(spinning, "os", system)
    workers = spinning.Workers(SimpleNamespace(parallel=print, is_gnu=True))
    workers._restrain = lambda: asked.append(now[0])
    for call in range(400):
        now[0] += 0.025
        workers.adapt(teams[call % len(teams)])
    return bool(asked)


@pytest.mark.parametrize(("cpus", "teams"), [(2, [2]), (64, [64]), (64, [64, 1, 1]), (2, [64])])
@pytest.mark.parametrize(("preemptions_a_cpu", "is_crowded"), [(20, False), (200, True)])
def test_preemptions_count_for_each_running_thread(monkeypatch, cpus, teams, preemptions_a_cpu, is_crowded):
    assert restrains(monkeypatch, cpus, teams, preemptions_a_cpu * cpus) == is_crowded


def test_a_small_team_on_a_large_machine_notices_a_neighbour(monkeypatch):
    assert restrains(monkeypatch, 64, [2], 400)
