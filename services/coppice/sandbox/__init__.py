"""A real local control plane with simulated nodes: the demo, the test fixture and the benchmark rig."""
