"""A process's resident memory, as Linux accounts it."""

from pathlib import Path


def resident_mib(pid: int | None, *, peak: bool = False) -> float | None:
    """None if the process is gone, or the system is not Linux."""
    field = "VmHWM:" if peak else "VmRSS:"
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return None
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), None)
