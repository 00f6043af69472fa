"""Run every checkpoint in a folder, in a process of its own: `python -m testkit.mxnet.rerun FOLDER HOW`.

HOW is `plain` for MXNet alone, or `served` for MXNet with dnnlfuse imported. Under `python -m dnnlfuse.mxnet`
it is `launched`. Each `NAME-symbol.json` gets its inputs from `NAME.npz`, and its answers go to `HOW.pickle`.
"""

import importlib
import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from testkit.mxnet.shim import import_mxnet


def _block(mx, prefix, feeds):
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", list(feeds), f"{prefix}-0000.params")
    # With static shapes, plain MXNet 1.9.1 gets a loop wrong, in its own float files too.
    block.hybridize(
        static_alloc=True, static_shape="_foreach" not in Path(f"{prefix}-symbol.json").read_text()
    )
    for _ in range(2):  # A second call shows whether MXNet has spoilt a weight that it computed.
        outputs = block(*feeds.values())
    return block, outputs if isinstance(outputs, list | tuple) else [outputs]


def _module(mx, prefix, feeds, for_training=False):
    symbol, arguments, states = mx.model.load_checkpoint(prefix, 0)
    module = mx.mod.Module(symbol, list(feeds), None)
    shapes = [mx.io.DataDesc(name, x.shape, x.dtype) for name, x in feeds.items()]
    module.bind(shapes, for_training=for_training)
    module.set_params(arguments, states)
    for _ in range(2):
        module.forward(mx.io.DataBatch(list(feeds.values())), is_train=False)
    return module, module.get_outputs()


def layer_precisions(model, shapes):
    steps = model.explain({name: shapes[name] for name in model.input_names}).to_dict()["steps"]
    return [step["precision"] for step in steps if step["op"] in ("conv", "deconv", "fc")]


def main(folder, how):
    backend = None if how == "plain" else importlib.import_module("dnnlfuse.mxnet")
    mx = importlib.import_module("mxnet") if backend else import_mxnet()
    if not (is_version_1 := mx.__version__.startswith("1.")):
        mx.npx.set_np()
    warnings.filterwarnings("error", "DNNLFUSE|.*after it was quantized")
    found = {}
    for path in sorted(folder.glob("*.npz")):
        arrays = dict(np.load(path))
        feeds = {
            name: (mx.nd if is_version_1 else mx.np).array(x, dtype=x.dtype) for name, x in arrays.items()
        }
        for run in [_block, _module, partial(_module, for_training=True)] if is_version_1 else [_block]:
            net, outputs = run(mx, str(path.with_suffix("")), feeds)
            shapes = {name: x.shape for name, x in arrays.items()}
            precisions = backend and layer_precisions(backend.model_of(net), shapes)
            found.setdefault(path.stem, []).append(([output.asnumpy() for output in outputs], precisions))
    assert backend or "dnnlfuse.mxnet" not in sys.modules
    (folder / f"{how}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
