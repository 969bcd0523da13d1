"""Every error that the client raises."""

from collections.abc import Mapping

from leased._state import EndReason


class LeasedError(Exception):
    """The base of all errors here.

    Attributes:
        details: What the service said besides its message; errors.proto lists the keys.
    """

    def __init__(self, message: str, details: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.details: Mapping[str, str] = dict(details or {})


class LeaseHeldError(LeasedError):
    """The lease is held, promised to a waiter or in a delay."""


class LeaseLostError(LeasedError):
    """The tenure is over, or can no longer be trusted. A write that raises this was not applied."""

    @property
    def end_reason(self) -> EndReason | None:
        """Why the tenure ended. None if the client gave it up without hearing from the service."""
        return EndReason.__members__.get(self.details.get("end_reason", ""))


class LeaseDisabledError(LeasedError):
    """An operator stopped grants of this name."""


class HolderBannedError(LeasedError):
    """An operator banned this holder label."""


class JobCompletedError(LeasedError):
    """The job key is already complete, or a later period has taken its place, so there is nothing to do."""


class SlotRefusedError(LeasedError):
    """The period is ahead of the service's clock, is resting after a try, or has used up its tries."""


class SeatsDifferError(LeasedError):
    """The name is in use with another number of seats."""

    @property
    def seats(self) -> int:
        """The number in force. A plain lease has 1."""
        return int(self.details.get("seats", 0))


class WriteError(LeasedError):
    """A fenced write was refused and none of it was applied. The tenure goes on."""

    @property
    def operation(self) -> int | None:
        """The position of the operation to blame, from 0, if there is one."""
        position = self.details.get("operation")
        return None if position is None else int(position)


class ExpectationFailedError(WriteError):
    """An operation matched a number of documents other than its expect_matched."""


class DuplicateKeyError(WriteError):
    """A unique index refused a document."""


class WriteRejectedError(WriteError):
    """The write policy, the check for JavaScript or MongoDB refused an operation."""


class WriteTimeoutError(WriteError):
    """The write did not finish in the 5 s that the service allows."""


class InvalidFieldError(LeasedError, ValueError):
    """An argument breaks a rule of the client or the service."""

    @property
    def field(self) -> str:
        """The argument's name."""
        return self.details.get("field", "")


class UnauthenticatedError(LeasedError):
    """The service knows neither the credential nor the client certificate."""


class NotAllowedError(LeasedError):
    """The principal lacks a permission on this lease."""


class NoGatewayError(LeasedError):
    """The service has no gateway, and so no connection string to give."""


class UpgradeNeededError(LeasedError):
    """The feature needs newer instances, or an operator to run `leased upgrade`. Nothing was done."""


class UnavailableError(LeasedError):
    """No instance could serve the call within retry_for. A write that raises this may have applied."""


class OverloadedError(UnavailableError):
    """The service shed load until retry_for ran out. A write that raises this was not applied."""


class StoppedError(LeasedError):
    """The work was asked to stop, by the caller's stop event or by a handover."""


class HandoverError(StoppedError):
    """An operator asked the work to make way for another holder. The lease is valid until it is released."""


class ClosedError(LeasedError):
    """The client was closed, or belongs to the process that this one was forked from."""
