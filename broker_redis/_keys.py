"""Every key and channel of a namespace. The Lua gets them as constants with these names."""

import re

from runtime_core import ConfigurationError

SHARDS = 1

# A name that ends in ':' is followed by what its comment says.
KEYS = {
    "META": "meta",  # hash: format, shards, epoch, and the times that lua/fleet.lua and lua/upgrade.lua keep
    "ABSENT": "absent",  # never written: a Cluster refuses scripts that declare it while their slot moves
    "SCOPE": "s:",  # scope; hash of its actors' records, and of all else that it owns
    "OWNED": "owned",  # sorted set of `scope/field`: the fields of all scopes, but for marks and tries
    "PURGING": "purging",  # hash of deleted scopes that are not erased yet, with the last field that was reached
    "MAILBOX": "m:",  # actor; stream of envelopes
    "JOURNAL": "j:",  # actor; hash for the message at the head of its mailbox
    "READY": "ready:",  # queue, which is a type or type/version; stream with an entry for each actor that has mail
    "LANES": "lanes:",  # queue; sorted set of the waiting actors whose entries are blank, by virtual time
    "CLOCKS": "clocks:",  # queue; hash of its virtual time, and that of each waiting lane's last actor
    "SERVED": "served:",  # queue; hash of the actors that hold its entries in place of the one named, by entry
    "RESTING": "resting:",  # type; hash of actors whose message waits for another try, with the reason
    "RETRYING": "retrying:",  # type; sorted set of the resting actors that back off
    "BLOCKED": "blocked:",  # type; sorted set of the resting actors that wait for other code
    "IDLE": "idle:",  # queue; sorted set of processes that wait for work
    "TYPES": "types",  # set of the queues that were written to
    "TIMERS": "timers",  # sorted set by due time
    "DELETED": "deleted",  # sorted set of deleted scopes, by the end of their tombstone
    "SEEN": "seen:",  # message id; expires with the deduplication window
    "SUBSCRIBERS": "subscribers:",  # topic type; set of actor types
    "PREFIXES": "prefixes",  # set of `prefix/type`
    "SUBSCRIPTIONS": "subscriptions",  # set of subscription ids
    "LOG": "l:",  # scope/log; stream with the ids 0-1, 0-2, ...
    "COUNTERS": "c:",  # scope/name; hash of totals by key
    "DOCUMENT": "d:",  # kind/id; hash
    "INDEX": "i:",  # kind/ or kind/tag; sorted set of `time id`
    "WATCH": "w:",  # a log or document; the processes to tell of its next change; expires
    "THROTTLE": "throttle:",  # name; the time at which the bucket is full; expires
    "QUOTA": "quota:",  # part:name; the queue of calls that wait for a quota; see lua/quotas.lua; expires
    "BEATS": "beats",  # sorted set of hosts by heartbeat
    "HOSTS": "hosts",  # hash of hosts: name, types, lease, load
    "GRACE": "grace",  # hash of hosts: no reclaim before this time
    "BATCH": "b:",  # process; hash with its last batch's number and results; expires
    "REPLIES": "r:",  # process; stream of replies to its calls; expires
    "SIGNALS": "signals:",  # process; shard channel
    "EVERYONE": "everyone",  # shard channel
}


class Keys:
    def __init__(self, namespace: str, database: int = 0) -> None:
        if not re.fullmatch(r"[\w.-]{1,100}", namespace):
            raise ConfigurationError(
                f"The namespace {namespace!r} cannot be used: take up to 100 letters, digits, '_', '.' and '-'."
            )
        self.namespace = namespace
        self.prefix = f"{namespace}:{{{namespace}.0}}:"
        self._database = database

    def __getitem__(self, name: str) -> str:
        # A server's databases share its channels.
        suffix = f":{self._database}" if name == "EVERYONE" and self._database else ""
        return self.prefix + KEYS[name] + suffix
