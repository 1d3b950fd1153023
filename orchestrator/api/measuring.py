"""How well the gate and the ladder do."""

from orchestrator.api.driving import Driving


class Measuring(Driving):
    """`stats`, `audit` and `calibrate`."""
