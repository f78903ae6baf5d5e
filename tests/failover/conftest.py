from tests.support.replicas import replicas  # noqa: F401
