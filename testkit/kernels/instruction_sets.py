"""Print each limit for `ONEDNN_MAX_CPU_ISA` that would put other kernels to the test on this CPU."""

import os
import subprocess
import sys

LIMITS = ("AVX2", "AVX512_CORE")

_PROBE = "from dnnlfuse.onednn.library import library; print(library().dnnl_get_effective_cpu_isa())"


def effective_isa(limit: str) -> int:
    """oneDNN reads the limit once, so each needs its own process."""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": limit}
    return int(subprocess.check_output([sys.executable, "-c", _PROBE], env=environment))


def distinct_limits() -> list[str]:
    first_limit: dict[int, str] = {}
    for limit in ("ALL", *LIMITS):
        first_limit.setdefault(effective_isa(limit), limit)
    return list(first_limit.values())[1:]


if __name__ == "__main__":
    print(*distinct_limits())
