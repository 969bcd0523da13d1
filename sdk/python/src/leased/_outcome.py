"""Tells the lease's history how work ended."""

import asyncio
import traceback

from leased._errors import LeaseLostError, StoppedError
from leased.v1 import job_pb2

_MAX_ERROR_BYTES = 1024


def judge(error: BaseException | None, stop: BaseException | None, job_completed: bool) -> job_pb2.Outcome:
    """error is what the work raised, and stop is why it was told to stop, if it was."""
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        stop = stop or error
    if stop is None:
        if error is None:
            return job_pb2.Outcome(kind=job_pb2.OUTCOME_KIND_COMPLETED)
        return job_pb2.Outcome(kind=job_pb2.OUTCOME_KIND_FAILED, error=_describe(error))
    if error is None and job_completed:
        return job_pb2.Outcome(kind=job_pb2.OUTCOME_KIND_COMPLETED)
    if error is None or isinstance(error, asyncio.CancelledError | LeaseLostError | StoppedError):
        error = stop
    return job_pb2.Outcome(kind=job_pb2.OUTCOME_KIND_STOPPED, error=_describe(error))


def _describe(error: BaseException) -> str:
    """Neither a huge text nor a broken one may fail the release."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.encode(errors="replace")[:_MAX_ERROR_BYTES].decode(errors="ignore")
