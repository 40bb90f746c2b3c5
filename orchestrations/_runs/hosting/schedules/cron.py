"""The ticks of a cron expression in a time zone. Times are seconds since the epoch."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from runtime_core import ConfigurationError


class Cron(NamedTuple):
    expression: str
    timezone: str

    def after(self, moment: float) -> float:
        """The first tick after `moment`. Raises `ConfigurationError` for a bad expression or zone."""
        from cronsim import CronSim, CronSimError  # here, so that an app without schedules does not load it

        start = datetime.fromtimestamp(moment, self._zone())
        try:
            # From inside an hour that is repeated, the library also gives ticks of that hour's first pass.
            return next(tick.timestamp() for tick in CronSim(self.expression, start) if tick.timestamp() > moment)
        except (CronSimError, AssertionError, StopIteration) as error:
            raise ConfigurationError(
                f"The cron expression {self.expression!r} cannot be used ({str(error) or 'no time fits it'}): "
                "give the minute, hour, day, month and weekday, as in '0 2 * * *'."
            ) from None

    def latest(self, first: float, now: float) -> float:
        """The last tick up to `now`, given one that has passed. It does not walk through all of a long outage."""
        span = 1.0
        while (tick := self.after(max(now - span, first - 1))) > now and now - span >= first:
            span *= 2
        found = first
        while tick <= now:
            found, tick = tick, self.after(tick)
        return found

    def local(self, tick: float) -> str:
        """As ISO 8601, with the zone's offset."""
        return datetime.fromtimestamp(tick, self._zone()).isoformat()

    def _zone(self) -> ZoneInfo:
        try:
            return ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigurationError(
                f"There is no time zone {self.timezone!r}: give an IANA name, such as 'Europe/Oslo' or 'UTC'."
            ) from None
