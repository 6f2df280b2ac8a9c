"""A coordinator, a worker and a client, each with the keys of its own role and the template's variables."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from account import Account

PATIENCE_SECONDS = 90
# A job's spec stays for 20 minutes, and S3 refuses a clock that is off by 15. So jobs run in the past, and retire in
# the future.
PAST = "-11m"
FUTURE = "+11m"


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.1)


class Cluster:
    def __init__(self, account: Account, folder: Path) -> None:
        self.account = account
        self.folder = folder
        self.servers: list[subprocess.Popen[bytes]] = []
        function = account.stack.property("Worker", "Environment")["Variables"]
        self.store = function["MAYFLOW_STORE"]
        self.task_role = function["MAYFLOW_TASK_ROLE"]

    def start_worker(self) -> None:
        self.start("worker", PAST, "worker", "--slots", "2", "--task-role", self.task_role, "--drain-timeout", "0s")

    def start_coordinator(self, *flags: str, clock: str = PAST) -> None:
        self.start("jobtracker", clock, "coordinator", *flags)

    def start(self, holder: str, clock: str, *arguments: str) -> None:
        command = ["shifted-clock", clock, os.environ["MAYFLOW"], *arguments, "--listen", "127.0.0.1:0"]
        variables = self.variables(holder) | {"MAYFLOW_NATS": os.environ["NATS_URL"]}
        with (self.folder / f"{holder}.log").open("a") as log:
            self.servers.append(subprocess.Popen(command, env=variables, stdout=log, stderr=log))

    def stop(self) -> None:
        while self.servers:
            server = self.servers.pop()
            server.terminate()
            server.wait(PATIENCE_SECONDS)

    def client(self, *arguments: str, status: int = 0) -> str:
        """Runs a command that has only the store, as a client of the functions does. Returns its output."""
        command = ["timeout", str(PATIENCE_SECONDS), "shifted-clock", PAST, os.environ["MAYFLOW"], *arguments]
        done = subprocess.run(command, env=self.variables("client"), cwd=self.folder, capture_output=True, text=True)
        with (self.folder / "client.log").open("a") as log:
            log.write(done.stderr)
        if done.returncode != status:
            raise AssertionError(f"mayflow {' '.join(arguments)} exited with {done.returncode}:\n{self.logs()}")
        return done.stdout

    def variables(self, holder: str) -> dict[str, str]:
        return {**os.environ, **self.account.variables(holder), "MAYFLOW_STORE": self.store}

    def logs(self) -> str:
        return "".join(f"== {log.name}\n{log.read_text()}" for log in sorted(self.folder.glob("*.log")))
