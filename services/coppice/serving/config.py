"""The configuration file, one for all three services."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import yaml

Positive = Annotated[int, msgspec.Meta(gt=0)]


class ConfigError(Exception):
    """The file cannot be used; the message names the key."""


class Section(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class ControllerConfig(Section, frozen=True):
    max_concurrency: Positive = 32
    init_image: Annotated[str, msgspec.Meta(min_length=1)] = "busybox:1.37"


class DeleterConfig(Section, frozen=True):
    max_concurrency: Positive = 32
    max_qps: Annotated[float, msgspec.Meta(gt=0)] | None = None
    # Untyped, because the sweeper checks these itself: a bad one falls back alone, with a warning.
    gc_interval: object = None
    gc_fresh_duration: object = None
    gc_scan_size: object = None


class Config(Section, frozen=True):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    controller: ControllerConfig = ControllerConfig()
    deleter: DeleterConfig = DeleterConfig()


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, Config)
    except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
        raise ConfigError(f"{path}: {error}") from error
