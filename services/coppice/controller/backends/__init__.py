"""Schedulers that admit gangs themselves, by `schedulerName`. The stock scheduler needs no back end."""

from coppice.api import names
from coppice.controller.backends.base import Backend
from coppice.controller.backends.coscheduling import Coscheduling
from coppice.controller.backends.kai import Kai
from coppice.controller.backends.volcano import Volcano

BACKENDS: dict[str, Backend] = {
    names.KAI_SCHEDULER: Kai(),
    names.VOLCANO_SCHEDULER: Volcano(),
    **dict.fromkeys(names.COSCHEDULERS, Coscheduling()),
}
POD_GROUP_KINDS = tuple(dict.fromkeys(backend.kind for backend in BACKENDS.values()))
