"""`coppice demo`."""

from coppice.cli.failure import fail


def demo() -> None:
    """Take a tour on a local cluster.

    Brings up two workloads, deletes one and shows the trace.
    """
    import tempfile
    from pathlib import Path

    from coppice.cli.tour import tour
    from coppice.kube.errors import ApiError
    from coppice.sandbox.errors import SandboxError
    from coppice.serving.process import run_until_signal
    from coppice_client import CallError

    try:
        with tempfile.TemporaryDirectory(prefix="coppice-demo-") as directory:
            run_until_signal(tour(Path(directory)))
    except (SandboxError, ApiError, CallError) as error:
        fail(str(error))
