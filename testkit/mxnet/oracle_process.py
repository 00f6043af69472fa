"""MXNet's answer for a whole network, from a process in which no other network has run.

On AVX-512, MXNet crashes on some networks that follow certain others.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from testkit.mxnet.oracle import Arrays, run_unfused
from testkit.mxnet.shim import import_mxnet

import_mxnet()  # The server imports this module, so that each of its forks starts with MXNet loaded.


def run_unfused_apart(symbol: str | Path, params: str | Path | Arrays, feeds: Arrays) -> list[np.ndarray]:
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, server) as process:
        return process.submit(run_unfused, symbol, params, feeds).result()
