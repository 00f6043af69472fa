"""The translations of ONNX's operators. Those of other domains are named as in `com.microsoft:FastGelu`."""

from dnnlfuse.formats.translators import Translate, Translators

__all__ = ["TRANSLATORS", "Translate", "translates"]

TRANSLATORS = Translators()
translates = TRANSLATORS.declare
