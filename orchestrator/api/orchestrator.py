"""The one object that does whatever the command line does."""

from orchestrator.api.browsing import Browsing
from orchestrator.api.grading import Grading
from orchestrator.api.measuring import Measuring
from orchestrator.api.running import Running
from orchestrator.api.upkeep import Upkeep


class Orchestrator(Running, Grading, Measuring, Upkeep, Browsing):
    """Hands tasks to agents and gives back only work that passed a gate.

    The store is `store`, else `ORCHESTRATOR_STORE`, else `.orchestrator/` at the git root or here.
    Each method that waits for agents or checks has an async form, with an `a` before its name.
    """
