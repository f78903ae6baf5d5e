"""The soak: random changes and faults for a long time, with every deletion checked."""
