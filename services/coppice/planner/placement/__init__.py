"""Finds room for gangs on a snapshot of the cluster: values in, values out, the same answer every time.

`demand` reads a gang, `blocks` arranges its pods by packing constraint, `search` chooses domains and
`picking` chooses nodes; `cycle` serves the gangs in order and `reasons` explains those that must wait.
The search is bounded. It never breaks a constraint, but it can miss a placement that exists.
"""

from coppice.planner.placement.cycle import place
from coppice.planner.placement.limits import InvalidRequest

__all__ = ["InvalidRequest", "place"]
