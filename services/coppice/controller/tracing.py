"""One trace for each change to a set, from the event to the last write or deletion that it caused."""

import time

from opentelemetry import context, trace

from coppice.controller.workload import Workload

_tracer = trace.get_tracer("coppice")
# Status writes trail a change while its pods start, and still belong to it.
_AFTERMATH_SECONDS = 120


class ChangeTrace:
    def __init__(self) -> None:
        self._change: object = None
        self._generation: object = None
        self._span: trace.Span = trace.INVALID_SPAN
        self._ended_at: float | None = float("-inf")

    def context_for(self, workload: Workload) -> context.Context:
        """The parent for whatever is started for the workload now."""
        root = workload.active_root
        change = workload.revision if root else "deleted"
        expired = self._ended_at is not None and time.monotonic() > self._ended_at + _AFTERMATH_SECONDS
        # Applying a template's counts moves the revision too, and that is part of the same change.
        continues = root and self._ended_at is None and self._generation == (root.uid, root.generation)
        if expired or (change != self._change and not continues):
            self.end()
            name = "delete set" if not root else "maintain set" if change == self._change else "change set"
            attributes = {"k8s.namespace.name": workload.namespace, "coppice.set": workload.name}
            self._span = _tracer.start_span(name, context.Context(), attributes=attributes)
            self._ended_at = None
        self._change = change
        self._generation = root and (root.uid, root.generation)
        return trace.set_span_in_context(self._span, context.Context())

    def end(self) -> None:
        if self._ended_at is None:
            self._ended_at = time.monotonic()
            self._span.end()
