"""Runs the NATS service of network.yaml as a process, with its own command and secrets, while it is wanted.

The server listens on loopback, at NATS_PORT, and its monitor at NATS_MONITOR_PORT. Without those, no service runs.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

ADDRESS = "nats.mayflow.internal:4222"
# Long enough for a client to see that its job waits.
START_SECONDS = 5


def resolve(text: str) -> str:
    """What the VPC's own DNS would make of it."""
    return text.replace(ADDRESS, f"127.0.0.1:{os.environ['NATS_PORT']}") if "NATS_PORT" in os.environ else text


class Task:
    def __init__(self, command: list[str], secrets: dict[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._process: subprocess.Popen[bytes] | None = None
        self._start = threading.Timer(START_SECONDS, self._run, (command, secrets))
        self._start.start()

    def _run(self, command: list[str], secrets: dict[str, str]) -> None:
        flags = f"-a 127.0.0.1 -p {os.environ['NATS_PORT']} -m {os.environ['NATS_MONITOR_PORT']}"
        wrapper = Path(self._folder.name, "nats-server")
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(shutil.which("nats-server") or "")} {flags} "$@"\n')
        wrapper.chmod(0o755)
        variables = {"PATH": f"{self._folder.name}:{os.defpath}", "TMPDIR": self._folder.name}
        self._process = subprocess.Popen(command, env=variables | secrets)

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        self._start.cancel()
        self._start.join()
        if self._process:
            self._process.terminate()
            self._process.wait()
        self._folder.cleanup()


def install() -> None:
    ecs: Any = import_module("ministack.services.ecs")
    tasks: dict[str, Task] = {}
    lock = threading.Lock()
    describe, delete = ecs._describe_services, ecs._delete_service

    def launch(service: dict[str, Any]) -> Task:
        container = ecs._task_defs[ecs._resolve_td_key(service["taskDefinition"])]["containerDefinitions"][0]
        secrets = [{"name": each["Name"], "valueFrom": each["ValueFrom"]} for each in container["secrets"]]
        return Task(container["entryPoint"], ecs._resolve_container_secrets({"secrets": secrets}))

    def reconcile(_: str, key: str) -> None:
        service = ecs._services[key]
        is_wanted = service["status"] == "ACTIVE" and service["desiredCount"] > 0 and "NATS_PORT" in os.environ
        with lock:
            if is_wanted and key not in tasks:
                tasks[key] = launch(service)
            elif not is_wanted and key in tasks:
                tasks.pop(key).stop()

    def describe_truly(request: dict[str, Any]) -> Any:
        for key, service in ecs._services.items():
            service["runningCount"] = int(key in tasks and tasks[key].is_running())
        return describe(request)

    def delete_with_task(request: dict[str, Any]) -> Any:
        key = f"{request['cluster']}/{request['service'].rpartition('/')[2]}"
        with lock:
            if key in tasks:
                tasks.pop(key).stop()
        return delete(request)

    ecs._reconcile_service_tasks = reconcile
    ecs._describe_services = ecs._ACTION_MAP["DescribeServices"] = describe_truly
    ecs._delete_service = ecs._ACTION_MAP["DeleteService"] = delete_with_task
