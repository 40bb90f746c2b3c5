"""Redis's errors lead to the same advice on every version of redis-py."""

import pytest
from redis.exceptions import RedisError

from broker_redis._endpoint import Endpoint, ask
from broker_redis._trouble import error_code, explain, remedy


@pytest.mark.parametrize(
    ("reply", "code", "lasting", "advice"),
    [
        ("NOPERM this user may not", "NOPERM", True, "the user's ACL"),
        ("WRONGPASS invalid pair", "", True, "the user's ACL"),
        ("WRONGTYPE another kind of value", "WRONGTYPE", True, "another namespace"),
        ("ERR DB index is out of range", "ERR", True, "Redis's own log"),
        ("ERR max number of clients reached", "", False, "check Redis"),
        ("READONLY a replica", "READONLY", False, "failover"),
        ("MISCONF cannot save", "MISCONF", False, "free some space"),
        ("NOREPLICAS too few", "NOREPLICAS", False, "bring the replicas back"),
        ("OOM full", "OOM", False, "raise maxmemory"),
        ("LOADING the dataset", "LOADING", False, "until it has read its data"),
        ("CLUSTERDOWN no slots", "CLUSTERDOWN", False, "try again later"),
        ("FORMAT format 9", "FORMAT", False, "try again later"),
    ],
)
async def test_error_is_sorted_by_its_first_word(redis_url, namespace, reply, code, lasting, advice):
    connection = await Endpoint(redis_url, namespace).connect()
    try:
        with pytest.raises(RedisError) as raised:
            await ask(connection, "EVAL", "return redis.error_reply(ARGV[1])", 0, reply)
    finally:
        await connection.disconnect()

    assert (error_code(raised.value), remedy(raised.value) is not None) == (code, lasting)
    assert advice in explain("here", raised.value, reached_before=True)
