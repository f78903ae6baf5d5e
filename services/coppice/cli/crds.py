"""`coppice crds`."""

import sys


def crds() -> None:
    """Print the CustomResourceDefinitions, ready for `kubectl apply -f -`."""
    import yaml

    from coppice.api.crds import manifests

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    sys.stdout.write(yaml.dump_all(manifests(), Dumper=dumper, explicit_start=True, sort_keys=False))
