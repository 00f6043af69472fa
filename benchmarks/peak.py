"""What share of the machine's peak a call reaches."""

from dataclasses import replace

from benchmarks.engines import DnnlfuseEngine
from benchmarks.runner import own_process
from benchmarks.workload import Workload


def milliseconds_at_peak(workload: Workload) -> float | None:
    """How long the model's multiplications, done the direct way, would take. None if the peak is unknown."""
    with own_process() as process:
        return process.submit(_milliseconds_at_peak, workload).result()


def _milliseconds_at_peak(workload: Workload) -> float | None:
    from dnnlfuse.graph import TensorType
    from dnnlfuse.graph.specialize import specialize
    from dnnlfuse.graph.traits import products_in
    from dnnlfuse.native.peak import peak_operations

    graph = DnnlfuseEngine(replace(workload, precision="f32")).model._graph
    typed = specialize(graph, [TensorType.of(workload.feeds[item.name]) for item in graph.inputs])
    peak = peak_operations(workload.threads).get(workload.precision)
    return 1000 * 2 * sum(map(products_in, typed.nodes)) / peak if peak else None
