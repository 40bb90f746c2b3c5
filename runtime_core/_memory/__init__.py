"""The in-memory broker. Several brokers on one namespace stand for several processes."""

from ._broker import MemoryBroker
from ._namespace import MemoryNamespace

__all__ = ["MemoryBroker", "MemoryNamespace"]
