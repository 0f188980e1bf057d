"""Creates a sandbox and prints a turn, with only the standard library.

AGENTMESH_URL=nats://dev:password@127.0.0.1:4222 python3 examples/nats/python.py
"""

import json
import os
import socket
import uuid
from urllib.parse import unquote, urlsplit


class Mesh:
    """A minimal NATS client, which can only send a request and read its reply."""

    def __init__(self, url):
        address = urlsplit(url)
        self.tenant = address.username
        self.wire = socket.create_connection((address.hostname, address.port or 4222), timeout=140).makefile("rwb")
        self.inbox = f"_INBOX.{uuid.uuid4().hex}"
        login = json.dumps({"user": self.tenant, "pass": unquote(address.password or ""), "verbose": False})
        self.send(f"CONNECT {login}\r\nSUB {self.inbox} 1\r\n".encode())

    def send(self, data):
        self.wire.write(data)
        self.wire.flush()

    def receive(self):
        for line in self.wire:
            if line.startswith((b"MSG ", b"HMSG ")):
                fields = line.split()
                headers = int(fields[-2]) if fields[0] == b"HMSG" else 0
                return self.wire.read(int(fields[-1]) + 2)[headers:]
            if line.startswith(b"PING"):
                self.send(b"PONG\r\n")
            elif line.startswith(b"-ERR"):
                raise ConnectionError(line.decode().strip())
        raise ConnectionError("NATS closed the connection")

    def call(self, op, **data):
        command = {
            "specversion": "1.0",
            "id": uuid.uuid4().hex,
            "source": "/examples/python",
            "type": f"agentmesh.{op}.v1",
            "data": data,
        }
        body = json.dumps(command).encode()
        self.send(f"PUB mesh.{self.tenant}.cmd.{op} {self.inbox} {len(body)}\r\n".encode() + body + b"\r\n")
        reply = json.loads(self.receive())
        if reply["type"] == "agentmesh.error.v1":
            raise RuntimeError("{code}: {message}".format(**reply["data"]))
        return reply["data"]


mesh = Mesh(os.environ["AGENTMESH_URL"])

# The key and the turn id make a second run of this program print the same turn.
environment = mesh.call("env.create", input={"idempotencyKey": "example"})["environment"]
started = mesh.call("turn.start", environmentId=environment["id"], turn={"turnId": "python", "prompt": "echo hello from Python"})

cursor, done = None, False
while not done:
    page = mesh.call("turn.events", runId=started["controlRef"]["runId"], lastEventId=cursor, waitMs=30_000)
    for event in page["events"]:
        if event["type"] == "message.part.updated":
            print(event["data"].get("delta", ""), end="", flush=True)
        cursor = event["id"]
    done = page["done"]
