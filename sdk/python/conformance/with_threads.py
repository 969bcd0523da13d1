"""Carries out the suite's commands with leased.Client."""

import json
import sys
import threading
import time
from dataclasses import dataclass, field

from protocol import (
    Message,
    WorkFailedError,
    describe,
    emit,
    emit_change,
    emit_error,
    emit_leading,
    operations,
    options,
)

import leased


@dataclass
class Call:
    command: Message
    stop: threading.Event = field(default_factory=threading.Event)
    finish: Message | None = None
    lease: leased.Lease = field(init=False)

    def work(self, lease: leased.Lease) -> Message:
        self.lease, self.finish = lease, None
        emit_leading(self.command, lease)
        try:
            while self.finish is None:
                lease.sleep(0.01)
                if self.command["op"] == "acquire" and lease.asked_to_stop:
                    raise leased.HandoverError("the handle was asked to stop")
        except leased.LeasedError as error:
            emit_error(self.command, "stopping", error)
            while self.finish is None:
                time.sleep(0.01)
            if not self.finish.get("fail") and not self.finish.get("ignore_stop"):
                raise
        if self.finish.get("fail"):
            raise WorkFailedError("the work failed")
        return self.finish


class Worker:
    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}
        self.client: leased.Client

    def run(self, call: Call) -> None:
        try:
            emit(call.command, "done", **self.perform(call))
        except Exception as error:
            emit_error(call.command, "error", error)

    def perform(self, call: Call) -> Message:
        command = call.command
        target = self.calls.get(command.get("target", ""), call)
        match command["op"]:
            case "connect":
                self.client = leased.Client(**options(command))
            case "lead":
                self.client.lead(work=call.work, stop=call.stop, **options(command))
            case "acquire":
                with self.client.acquire(stop=call.stop, **options(command)) as lease:
                    if not call.work(lease).get("complete_job"):
                        lease.release()
            case "finish":
                target.finish = command
            case "cancel":
                target.stop.set()
            case "status":
                return {"status": self.client.status(target.command["name"]).value}
            case "fenced_uri":
                return {"uri": target.lease.fenced_uri(command.get("database", ""))}
            case "set_value":
                target.lease.set_value(command["value"])
            case "increment" | "write_sample":
                write = operations(command, target.lease.generation)
                results = target.lease.write(*write, complete_job=command.get("complete_job", False))
                return {"results": describe(results)}
            case "watch":
                for event in self.client.watch(stop=call.stop, **options(command)):
                    emit_change(command, event)
            case unknown:
                raise ValueError(f"unknown op {unknown}")
        return {}


def serve() -> None:
    worker = Worker()
    for line in sys.stdin:
        command = json.loads(line)
        call = worker.calls[command["id"]] = Call(command)
        threading.Thread(target=worker.run, args=[call], daemon=True).start()
