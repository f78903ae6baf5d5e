"""`coppice crds`."""


def crds() -> None:
    """Print the CustomResourceDefinitions.

    Install them with `coppice crds | kubectl apply -f -`.
    """
    from coppice.api.crds import manifests
    from coppice.api.yaml_values import to_yaml

    print(to_yaml(manifests()), end="")
