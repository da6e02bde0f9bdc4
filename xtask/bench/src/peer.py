"""Runs `true` through a peer for each line of input, and prints the seconds that it took."""

import asyncio
import importlib
import os
import sys
import time
from collections.abc import Callable


def hermes(task: str, image: str) -> Callable[[], int]:
    module = importlib.import_module(
        "sandbox_hermes.environment" if task == "plugin" else "tools.environments.docker"
    )
    # With no disk limit, it pulls no image to probe for one.
    environment = module.DockerEnvironment(
        image, cpu=1, memory=5120, persistent_filesystem=True, task_id=task
    )
    return lambda: int(environment.execute("true")["returncode"])


def swe_rex() -> Callable[[], int]:
    from swerex.runtime.abstract import BashAction, CreateBashSessionRequest
    from swerex.runtime.local import LocalRuntime

    loop, runtime = asyncio.new_event_loop(), LocalRuntime()
    loop.run_until_complete(runtime.create_session(CreateBashSessionRequest(startup_timeout=60)))
    return lambda: int(loop.run_until_complete(runtime.run_in_session(BashAction(command="true"))).exit_code)


def main(peer: str, image: str) -> None:
    # What a peer prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    run = swe_rex() if peer == "swe-rex" else hermes(peer, image)
    for _ in sys.stdin:
        start = time.perf_counter()
        status = run()
        seconds = time.perf_counter() - start
        if status != 0:
            sys.exit(f"`true` ended with {status}")
        print(seconds, file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
