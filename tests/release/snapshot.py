"""A namespace as JSON that any Redis version can load. Bytes are written as Latin-1 text."""

import json

from redis import Redis

from broker_redis._keys import Keys


def connect(url):
    return Redis.from_url(url, encoding="latin-1", decode_responses=True, protocol=2)


def read(redis, key):
    match redis.type(key):
        case "hash":
            return {"hash": redis.hgetall(key)}
        case "set":
            return {"set": sorted(redis.smembers(key))}
        case "zset":
            return {"zset": dict(redis.zrange(key, 0, -1, withscores=True))}
        case "stream":
            groups = {group["name"]: group["last-delivered-id"] for group in redis.xinfo_groups(key)}
            last = redis.xinfo_stream(key)["last-generated-id"]
            return {"stream": {"entries": redis.xrange(key), "last": last, "groups": groups}}
    return {"string": redis.get(key)}


def save(url, namespace, path):
    prefix = Keys(namespace).prefix
    with connect(url) as redis:
        lasting = sorted(key for key in redis.scan_iter(f"{prefix}*") if redis.ttl(key) == -1)
        lines = [f"{json.dumps(key.removeprefix(prefix))}: {json.dumps(read(redis, key))}" for key in lasting]
    with path.open("x") as file:  # a released fixture is never written again
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def load(url, namespace, path):
    with connect(url) as redis:
        for name, stored in json.loads(path.read_text()).items():
            key = f"{namespace}:{{{namespace}.0}}:{name}"
            match stored:
                case {"hash": fields}:
                    redis.hset(key, mapping=fields)
                case {"set": members}:
                    redis.sadd(key, *members)
                case {"zset": scores}:
                    redis.zadd(key, scores)
                case {"string": value}:
                    redis.set(key, value)
                case {"stream": stream}:
                    for id, fields in stream["entries"]:
                        redis.xadd(key, fields, id=id)
                    for group, delivered in stream["groups"].items():
                        redis.xgroup_create(key, group, delivered, mkstream=True)
                    redis.execute_command("XSETID", key, stream["last"])
