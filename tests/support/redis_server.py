"""The real Redis that tests share: in a container where a Docker engine answers, else the private server."""

from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal

from broker_redis import LocalRedis


def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=2).ping()
    except docker.errors.DockerException:
        return False


@contextmanager
def shared_redis():
    if docker_answers():
        from testcontainers.core.container import DockerContainer
        from testcontainers.core.wait_strategies import LogMessageWaitStrategy

        container = DockerContainer("redis:8").with_command("redis-server --appendonly yes")
        container.with_bind_ports(6379, ("127.0.0.1", None))
        with container.waiting_for(LogMessageWaitStrategy("Ready to accept connections")):
            yield f"redis://127.0.0.1:{container.get_exposed_port(6379)}"
    else:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(LocalRedis()) as server:
            yield server.url
