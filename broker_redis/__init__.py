"""Retinue's broker on Redis Streams."""

from ._local import LocalRedis
from ._runtime import RedisRuntime

__all__ = ["LocalRedis", "RedisRuntime"]
