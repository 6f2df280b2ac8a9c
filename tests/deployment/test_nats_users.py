"""The users of the NATS server in network.yaml, on a real server."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from cluster import wait_until
from template import load

# The first would be a number to the server's parser, if it were not quoted.
PASSWORDS = {"jobtracker": "123e45", "worker": "abc123"}


class Connection:
    def __init__(self, port: int, user: str, password: str) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.lines = self.socket.makefile("r", newline="\r\n")
        self.greeting = self.send(f"CONNECT {json.dumps({'user': user, 'pass': password, 'verbose': False})}")

    def send(self, command: str = "") -> str:
        """Returns what the server has said by the time that it has handled the command."""
        self.socket.sendall(f"{command}\r\nPING\r\n".lstrip().encode())
        said = ""
        while (line := self.lines.readline()) not in ("PONG\r\n", ""):
            said += line
        return said

    def publish(self, subject: str) -> str:
        return self.send(f"PUB {subject} 2\r\nhi")

    def close(self) -> None:
        self.lines.close()
        self.socket.close()


class Users(unittest.TestCase):
    def setUp(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "nats-server").write_text(
            f'#!/bin/sh\nexec "{shutil.which("nats-server")}" -a 127.0.0.1 -p -1 "$@"\n'
        )
        (folder / "nats-server").chmod(0o755)
        command = load("network.yaml")["Resources"]["NatsTask"]["Properties"]["ContainerDefinitions"][0]["EntryPoint"]
        variables = {f"{user.upper()}_PASSWORD": password for user, password in PASSWORDS.items()}
        variables |= {"PATH": f"{folder}:{os.defpath}", "TMPDIR": str(folder)}
        with (folder / "log").open("w") as log:
            server = subprocess.Popen(command, env=variables, stderr=log)
        self.addCleanup(server.wait)
        self.addCleanup(server.terminate)
        wait_until("NATS is ready", lambda: "is ready" in (folder / "log").read_text())
        self.port = int(re.findall(r"client connections on 127.0.0.1:(\d+)", (folder / "log").read_text())[0])
        self.job_tracker, self.worker = (self.connect(*each) for each in PASSWORDS.items())

    def connect(self, user: str, password: str) -> Connection:
        connection = Connection(self.port, user, password)
        self.addCleanup(connection.close)
        return connection

    def test_a_worker_sends_only_heartbeats(self) -> None:
        self.job_tracker.send("SUB > 1")
        for subject in ["tracker.other", "leader", "probe", "nudge", "job.job_1", "heartbeat.more"]:
            self.assertIn("Permissions Violation", self.worker.publish(f"mayflow.cluster.{subject}"))
        self.assertEqual(self.worker.publish("mayflow.cluster.heartbeat"), "")
        self.assertEqual(re.findall(r"MSG (\S+)", self.job_tracker.send()), ["mayflow.cluster.heartbeat"])

    def test_a_worker_hears_only_the_jobtracker(self) -> None:
        for subject in ["mayflow.cluster.heartbeat", ">"]:
            self.assertIn("Permissions Violation", self.worker.send(f"SUB {subject} 1"))
        for number, subject in enumerate(["mayflow.cluster.leader", "mayflow.cluster.tracker.on.a.host"]):
            self.assertEqual(self.worker.send(f"SUB {subject} {number + 2}"), "")
            self.job_tracker.publish(subject)
            self.assertIn(f"MSG {subject}", self.worker.send())

    def test_a_workers_password_is_not_the_jobtrackers(self) -> None:
        self.assertIn("Authorization Violation", self.connect("jobtracker", PASSWORDS["worker"]).greeting)
