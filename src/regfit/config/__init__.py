"""Read and write `regfit.toml`. Every compile of a build reads it, so reading imports little."""

from regfit.config.location import FILE_NAME, find_config
from regfit.config.reading import read_config
from regfit.config.rules import Config, Origin, Rule

__all__ = ["FILE_NAME", "Config", "Origin", "Rule", "find_config", "read_config"]
