"""Sets as they are in a cluster, for `tree`, `why` and `plan --diff`.

Only `reading` and `applying` do I/O. Counts come from the pods and not from statuses, so they
are true while the controller is down.
"""
