"""How much arithmetic a workload states, and how much the machine can do."""

from dataclasses import replace

from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.runner import own_process
from benchmarks.workload import Workload
from dnnlfuse.model import program_of


def operations_and_peak(workload: Workload) -> tuple[int, float]:
    """The peak is in operations a second, or 0 if it is unknown."""
    with own_process() as process:
        return process.submit(_operations_and_peak, workload).result()


def _operations_and_peak(workload: Workload) -> tuple[int, float]:
    from dnnlfuse.graph import TensorType
    from dnnlfuse.graph.queries import products_in
    from dnnlfuse.graph.specialize import specialize
    from dnnlfuse.native.peak import peak_operations

    graph = program_of(DnnlfuseEngine(replace(workload, precision="f32")).model).graph
    typed = specialize(graph, [TensorType.of(workload.feeds[item.name]) for item in graph.inputs])
    products = sum(products_in(node) for node in typed.nodes if node.output.known_type)
    return 2 * products, peak_operations(workload.threads).get(workload.precision, 0)
