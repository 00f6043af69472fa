"""The translations of MXNet's operators, by name."""

from dnnlfuse.formats.translators import Translate, Translators

__all__ = ["TRANSLATORS", "Translate", "translates"]

TRANSLATORS = Translators()
translates = TRANSLATORS.declare
