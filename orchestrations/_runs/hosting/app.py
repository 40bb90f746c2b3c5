"""The code that workers and coordinators load."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, cast

from runtime_core import BaseAgent, ConfigurationError, Runtime, Subscription, TypeSubscription
from runtime_core.internal import LONGEST_DELAY, take_over

from ..._agents.member import Agent
from ..._patterns.base import Orchestration
from ..._patterns.members import find_members
from ..manager.actor import ManagerActor
from ..manager.app_code import AppCode
from ..manager.replay_mode import Replaying
from ..manager.work_log import WorkLogs
from ..stored import names
from ..stored.records import AppInfo
from ..stored.transcript import Transcripts
from ..stored.wire import Prompt, Report
from .member import MemberActor

WEEK = 7 * 24 * 3600.0

ActorFactory = Callable[[], BaseAgent | Awaitable[BaseAgent]]


class App:
    """Orchestrations under one name.

    Args:
        actors: Plain actors for workers to host, by type: a class, or a class and its factory.
        subscriptions: Stored for those actors when a worker starts.
        retention: For how many seconds a conversation is kept after its last run ends. None is for ever.
    """

    def __init__(
        self,
        name: str,
        orchestrations: Iterable[Orchestration[Any]] = (),
        *,
        actors: Mapping[str, type[BaseAgent] | tuple[type[BaseAgent], ActorFactory]] | None = None,
        subscriptions: Iterable[Subscription] = (),
        retention: float | None = WEEK,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,100}", name):
            raise ConfigurationError(f"An app's name has up to 100 letters, digits, '_' and '-', so not {name!r}.")
        if retention is not None and not 0 < retention <= LONGEST_DELAY:
            raise ConfigurationError(f"retention is a number of seconds above 0, or None for ever, not {retention}.")
        self.name = name
        self.orchestrations = tuple(orchestrations)
        self.retention = retention
        for orchestration in self.orchestrations:
            if not isinstance(orchestration, Orchestration):
                raise ConfigurationError(f"{orchestration!r} is no orchestration: put it in one, such as a sequential.")
        self._members = find_members(self.orchestrations)
        self._agents = {name: member for name, member in self._members.items() if isinstance(member, Agent)}
        self._actors = dict(actors or {})
        if name in self._actors:
            raise ConfigurationError(f"The actor type {name!r} is taken by the app's own manager: rename one.")
        self._subscriptions = tuple(subscriptions)

    async def host(self, runtime: Runtime) -> None:
        """Be the worker and the coordinator in one process."""
        await self.host_agents(runtime)
        await self.host_managers(runtime)

    async def host_agents(self, runtime: Runtime, only: Iterable[str] | None = None) -> None:
        """Be a worker, for all agents and plain actors or for those named."""
        known = self._hostable_names()
        chosen = list(dict.fromkeys(known if only is None else only))
        for name in chosen:
            if name not in known:
                raise ConfigurationError(f"The app {self.name!r} has no agent {name!r}: it has {', '.join(known)}.")
            if name in self._agents:
                self._agents[name]._prepare()
        await take_over(runtime)
        runtime.add_message_types(Prompt, Report)
        transcripts = Transcripts(runtime)
        for name in chosen:
            if name in self._agents:
                factory = partial(MemberActor, self._agents[name], transcripts)
                await runtime.register_factory(names.member_type(self.name, name), factory)
            if name in self._actors:
                actor = self._actors[name]
                cls, make = actor if isinstance(actor, tuple) else (actor, actor)
                await cls.register(runtime, name, cast(Any, make))
        for subscription in self._subscriptions:
            await runtime.add_subscription(subscription)
        await self._announce(runtime)

    async def host_managers(self, runtime: Runtime) -> None:
        """Be a coordinator."""
        teams = [member for member in self._members.values() if isinstance(member, Orchestration)]
        for team in teams:
            team._prepare()
        await take_over(runtime)
        for team in teams:  # before any manager can publish a prompt
            agents = [member.name for member in team.members if isinstance(member, Agent)]
            topic = names.team_topic(self.name, agents)
            for agent in agents:
                await runtime.add_subscription(TypeSubscription(topic, names.member_type(self.name, agent)))
        runtime.add_message_types(Report)
        code, work_logs = (
            AppCode(self.name, self._members, self.retention),
            WorkLogs(runtime, cached=not isinstance(runtime, Replaying)),
        )
        factory = partial(ManagerActor, code, Transcripts(runtime), work_logs)
        await runtime.register_factory(self.name, factory, expected_class=ManagerActor)
        await self._announce(runtime)

    def _hostable_names(self) -> list[str]:
        return [*self._agents, *self._actors]

    def _info(self) -> AppInfo:
        members = {name: member._info() for name, member in self._members.items()}
        return AppInfo(name=self.name, orchestrations=[each.name for each in self.orchestrations], members=members)

    async def _announce(self, runtime: Runtime) -> None:
        effects = runtime.effects()
        effects.put_document(names.APP, self.name, self._info().model_dump())
        await runtime.declare(f"{names.APP}/{self.name}", effects)
