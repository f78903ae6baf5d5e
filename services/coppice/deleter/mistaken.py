"""Catches a target that only looks gone, because its UID belongs to an object of another kind or name.

A cascade takes its caller's word for what a UID named. That is not enough from a caller who may not
delete anything live.
"""

from coppice.deleter.reader import Reader
from coppice.deleter.survey import Scope, Survey
from coppice.deleter.targets import Target


async def is_mistaken(reader: Reader, target: Target) -> bool:
    ref = target.ref
    survey = Survey(reader, Scope.of_target(ref, target.set_name), thorough=True)
    await survey.read()
    return any(
        owner.uid == ref.uid and (owner.kind, owner.name) != (ref.kind, ref.name)
        for node in survey.nodes.values()
        for owner in node.owners
    )
