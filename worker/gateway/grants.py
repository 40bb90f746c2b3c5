"""What a limited token says, and how it is signed. Tokens are stored nowhere, so any gateway can read any of them."""

import hashlib
from functools import cached_property
from typing import Annotated, Literal, Self, TypeAlias

import jwt
from pydantic import AfterValidator, Field, JsonValue, ValidationError, model_validator

from orchestrations import Budget
from orchestrations.internal import is_id

from .bodies import Body
from .errors import Refusal

Permission: TypeAlias = Literal["read", "submit", "reply", "answer"]

_ALGORITHM = "HS256"
_SHORTEST_API_TOKEN = 32  # characters, for one that signs


def _printable(text: str) -> str:
    if not is_id(text):
        raise ValueError("Write printable text of 1 to 512 characters")
    return text


_Name = Annotated[str, AfterValidator(_printable)]


class Grant(Body):
    """Unknown fields are refused in a token too: one may be a limit that only a later release can enforce."""

    subject: _Name = Field(description="Who holds the token. It is the `by` of their answers.")
    tenant: _Name | None = Field(None, description="It reaches only this tenant's runs.")
    conversation_id: _Name | None = Field(None, description="It reaches only this conversation, which it may begin.")
    tags: dict[str, str] = Field({}, description="It reaches only runs with these tags, and its own runs get them.")
    allow: list[Permission] = Field(
        default_factory=list,
        min_length=1,
        description="By default `read`, `submit` and `answer`. With `tags` or `conversation_id`, the last is `reply`.",
    )
    orchestrations: list[str] | None = Field(None, min_length=1, description="Those it may start. By default, all.")
    metadata: dict[str, JsonValue] = Field({}, description="Of the runs that it submits. Its holder can read it.")
    priority: Literal["high", "normal", "low"] = Field("normal", description="Of the runs that it submits.")
    budget: Budget | None = Field(None, description="Of each run that it starts.")

    @model_validator(mode="after")
    def _is_limited(self) -> Self:
        if self.tenant is None and self.conversation_id is None:
            raise ValueError("Limit the token to a `tenant`, a `conversation_id`, or both")
        return self

    @model_validator(mode="after")
    def _allow_the_usual(self) -> Self:
        """A token for only some of a tenant's runs is likely a customer's, who must not approve their own refund."""
        self.allow = self.allow or ["read", "submit", "reply" if self.tags or self.conversation_id else "answer"]
        return self


def expired() -> Refusal:
    return Refusal(401, "token_expired", "The token has expired: get a new one from your backend.")


class Signer:
    """Its key follows from the API token and the namespace, so a new API token ends every limited one.

    Whoever holds a limited token can try guesses of the API token against its signature, with no gateway to stop them.
    So the key is slow to derive, and a short API token signs nothing.
    """

    def __init__(self, api_token: str, namespace: str) -> None:
        self._api_token = api_token
        self._namespace = namespace
        self._signs = len(api_token) >= _SHORTEST_API_TOKEN

    @cached_property
    def _key(self) -> bytes:
        salt = f"retinue.tokens.{self._namespace}".encode()
        return hashlib.scrypt(self._api_token.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32)

    def sign(self, grant: Grant, expires: int) -> str:
        if not self._signs:
            advice = f"give it at least {_SHORTEST_API_TOKEN} characters, as `openssl rand -hex 24` does"
            raise Refusal(409, "conflict", f"RETINUE_API_TOKEN is too short to sign tokens: {advice}.")
        limits = grant.model_dump(mode="json", include=set(Grant.model_fields) - {"subject"}, exclude_defaults=True)
        return jwt.encode({"sub": grant.subject, "exp": expires, "grant": limits}, self._key, _ALGORITHM)

    def read(self, token: str) -> tuple[Grant, int] | None:
        """The grant and when it expires, or None if this key did not sign it.

        Raises:
            Refusal: It has expired.
        """
        if not self._signs or token.count(".") != 2:
            return None
        try:
            claims = jwt.decode(token, self._key, [_ALGORITHM], options={"require": ["sub", "exp", "grant"]})
            return Grant.model_validate({**claims["grant"], "subject": claims["sub"]}), claims["exp"]
        except jwt.ExpiredSignatureError:
            raise expired() from None
        except (jwt.InvalidTokenError, ValidationError):
            return None
