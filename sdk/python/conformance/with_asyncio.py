"""Carries out the suite's commands with leased.aio.Client."""

import asyncio
import contextlib
import json
import os
import sys
from dataclasses import dataclass, field
from typing import Any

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
    task: asyncio.Task[None] = field(init=False)
    finish: asyncio.Future[Message] = field(init=False)
    lease: leased.aio.Lease = field(init=False)

    async def work(self, lease: leased.aio.Lease) -> Message:
        self.lease, self.finish = lease, asyncio.Future()
        emit_leading(self.command, lease)
        try:
            finish = await self.wait_for_finish()
        except (asyncio.CancelledError, leased.HandoverError) as interruption:
            cause: BaseException = (
                leased.HandoverError("asked to stop") if lease.asked_to_stop else interruption
            )
            try:
                lease.check()
            except leased.LeaseLostError as loss:
                cause = loss
            emit_error(self.command, "stopping", cause)
            while not self.finish.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.shield(self.finish)
            finish = self.finish.result()
            if not finish.get("fail") and not finish.get("ignore_stop"):
                raise
        if finish.get("fail"):
            raise WorkFailedError("the work failed")
        return finish

    async def wait_for_finish(self) -> Message:
        if self.command["op"] == "lead":
            return await asyncio.shield(self.finish)
        asked = asyncio.create_task(self.lease.wait_asked_to_stop())
        either: list[asyncio.Future[Any]] = [self.finish, asked]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            asked.cancel()
        if not self.finish.done():
            raise leased.HandoverError("the handle was asked to stop")
        return self.finish.result()


class Worker:
    def __init__(self) -> None:
        self.calls: dict[str, Call] = {}
        self.client: leased.aio.Client

    async def run(self, call: Call) -> None:
        try:
            emit(call.command, "done", **await self.perform(call))
        except (Exception, asyncio.CancelledError) as error:
            emit_error(call.command, "error", error)

    async def perform(self, call: Call) -> Message:
        command = call.command
        target = self.calls.get(command.get("target", ""), call)
        match command["op"]:
            case "connect":
                self.client = leased.aio.Client(**options(command))
            case "lead":
                await self.client.lead(work=call.work, **options(command))
            case "acquire":
                async with await self.client.acquire(**options(command)) as lease:
                    if not (await call.work(lease)).get("complete_job"):
                        await lease.release()
            case "finish":
                target.finish.set_result(command)
            case "cancel":
                target.task.cancel()
            case "status":
                return {"status": self.client.status(target.command["name"]).value}
            case "fenced_uri":
                return {"uri": await target.lease.fenced_uri(command.get("database", ""))}
            case "set_value":
                await target.lease.set_value(command["value"])
            case "increment" | "write_sample":
                write = operations(command, target.lease.generation)
                results = await target.lease.write(*write, complete_job=command.get("complete_job", False))
                return {"results": describe(results)}
            case "watch":
                async for event in self.client.watch(**options(command)):
                    emit_change(command, event)
            case unknown:
                raise ValueError(f"unknown op {unknown}")
        return {}


async def serve() -> None:
    worker = Worker()
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        call = worker.calls[command["id"]] = Call(command)
        call.task = asyncio.create_task(worker.run(call))
    # A normal exit would cancel the work, which then waits for a finish that cannot come.
    os._exit(0)
