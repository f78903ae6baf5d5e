"""The planner: validation, defaults and layouts. Pure: no I/O and no clock."""
