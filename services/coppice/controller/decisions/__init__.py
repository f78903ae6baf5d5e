"""One module for each concern, at every level of the hierarchy.

A decision reads a workload and the time, changes nothing, and yields steps: actions, or what to wait for.
It may be abandoned halfway and is then run again, so it never depends on how far it got.
"""
