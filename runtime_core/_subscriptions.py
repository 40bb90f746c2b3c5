"""Rules that map topics to actors. They are stored data, and their content is their id."""

from dataclasses import dataclass
from typing import TypeAlias

from ._addresses import AgentId, AgentType, TopicId, check_type
from ._errors import CantHandleException, ConfigurationError


class _Rule:
    agent_type: str | AgentType

    def is_match(self, topic_id: TopicId) -> bool:
        raise NotImplementedError

    def map_to_agent(self, topic_id: TopicId) -> AgentId:
        if not self.is_match(topic_id):
            raise CantHandleException(f"{self} does not match the topic {topic_id}.")
        return AgentId(self.agent_type, topic_id.source)

    def _check(self, topic: str) -> None:
        check_type(topic, "A topic type")
        object.__setattr__(self, "agent_type", AgentType(str(self.agent_type)).type)


@dataclass(frozen=True)
class TypeSubscription(_Rule):
    """Delivers topics of exactly this type."""

    topic_type: str
    agent_type: str | AgentType

    def __post_init__(self) -> None:
        self._check(self.topic_type)

    @property
    def id(self) -> str:
        return f"type/{self.topic_type}/{self.agent_type}"

    def is_match(self, topic_id: TopicId) -> bool:
        return topic_id.type == self.topic_type


@dataclass(frozen=True)
class TypePrefixSubscription(_Rule):
    """Delivers topics whose type starts with this prefix."""

    topic_type_prefix: str
    agent_type: str | AgentType

    def __post_init__(self) -> None:
        self._check(self.topic_type_prefix)

    @property
    def id(self) -> str:
        return f"prefix/{self.topic_type_prefix}/{self.agent_type}"

    def is_match(self, topic_id: TopicId) -> bool:
        return topic_id.type.startswith(self.topic_type_prefix)


Subscription: TypeAlias = TypeSubscription | TypePrefixSubscription


def subscription_from_id(id: str) -> Subscription:
    match id.split("/"):
        case ["type", topic, agent]:
            return TypeSubscription(topic, agent)
        case ["prefix", prefix, agent]:
            return TypePrefixSubscription(prefix, agent)
    raise ConfigurationError(f"{id!r} is not the id of a subscription.")
