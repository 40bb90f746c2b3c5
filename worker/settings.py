"""Settings: flags, then the environment, then `.env`."""

from pathlib import Path
from typing import Any, Literal

from dotenv import load_dotenv
from pydantic import SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from broker_redis import LocalRedis, RedisRuntime
from runtime_core import ConfigurationError, Limits

DEV_DATA = Path(".retinue")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RETINUE_", env_ignore_empty=True, env_nested_delimiter="__")

    redis_url: SecretStr | None = None
    namespace: str = "retinue"
    api_token: SecretStr | None = None
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    limits: Limits = Limits()

    def url(self) -> str:
        """Without a setting, the Redis of a `retinue dev` that runs in this folder, else the one on localhost."""
        if self.redis_url:
            return self.redis_url.get_secret_value()
        if DEV_DATA.is_dir() and (dev := LocalRedis(DEV_DATA)).running:
            return dev.url
        return "redis://localhost:6379"

    def runtime(self, **options: Any) -> RedisRuntime:
        return RedisRuntime(self.url(), namespace=self.namespace, limits=self.limits, **options)


def load_settings(redis: str | None, namespace: str | None, **flags: Any) -> Settings:
    """Also puts `.env` into the environment, where apps and model clients look."""
    try:
        load_dotenv(".env", encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise ConfigurationError(f".env cannot be read ({type(error).__name__}): save it as UTF-8 text.") from None
    given = {"redis_url": redis, "namespace": namespace, **flags}
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigurationError(f"RETINUE_{'__'.join(map(str, first['loc'])).upper()}: {first['msg']}.") from None
