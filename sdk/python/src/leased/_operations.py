"""The operations of a fenced write, and their BSON."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import bson
from bson.codec_options import CodecOptions
from bson.errors import BSONError

from leased._errors import InvalidFieldError
from leased._fields import check_flag, check_int64, check_text, invalid
from leased.v1 import operation_pb2
from leased.v1.lease_service_pb2 import FencedWriteRequest, FencedWriteResponse

Document = Mapping[str, Any]

_MAX_OPERATIONS = 1024
_MAX_WRITE_BYTES = 4 << 20


@dataclass(frozen=True)
class Insert:
    """Adds one document. One without an _id gets an ObjectId."""

    database: str
    collection: str
    document: Document


@dataclass(frozen=True)
class Update:
    """Changes the first match, or with `many` every match, by update operators or a list of stages.

    With `expect_matched` the whole write fails unless exactly that many documents matched.
    """

    database: str
    collection: str
    filter: Document
    update: Document | Sequence[Document]
    _: KW_ONLY
    many: bool = False
    upsert: bool = False
    expect_matched: int | None = None


@dataclass(frozen=True)
class Replace:
    """Swaps the first match for another document."""

    database: str
    collection: str
    filter: Document
    replacement: Document
    _: KW_ONLY
    upsert: bool = False
    expect_matched: int | None = None


@dataclass(frozen=True)
class Delete:
    """Removes the first match, or with `many` every match."""

    database: str
    collection: str
    filter: Document
    _: KW_ONLY
    many: bool = False
    expect_matched: int | None = None


Operation = Insert | Update | Replace | Delete


@dataclass(frozen=True)
class OperationResult:
    """Counts the documents that one operation touched."""

    matched: int
    modified: int
    inserted: int
    deleted: int
    id: Any
    """The _id of the document that an insert or an upsert added; otherwise None."""


def encode_write(
    name: str, generation: int, operations: Sequence[Operation], complete_job: bool, codec: CodecOptions[Any]
) -> FencedWriteRequest:
    if not 1 <= len(operations) <= _MAX_OPERATIONS:
        raise invalid("operations", f"must number from 1 to {_MAX_OPERATIONS}, not {len(operations)}")
    request = FencedWriteRequest(
        name=name,
        generation=generation,
        request_id=uuid.uuid4().hex,
        complete_job=check_flag("complete_job", complete_job),
    )
    for position, operation in enumerate(operations):
        if not isinstance(operation, Operation):
            kind = type(operation).__name__
            raise invalid(
                f"operations[{position}]", f"must be an Insert, Update, Replace or Delete, not {kind}"
            )
        try:
            request.operations.append(_encode_operation(operation, codec))
        except InvalidFieldError as error:
            raise invalid(f"operations[{position}].{error.field}", error.details["rule"]) from None
    if (size := request.ByteSize()) > _MAX_WRITE_BYTES:
        raise invalid("operations", f"must be at most {_MAX_WRITE_BYTES} bytes together, not {size}")
    return request


def decode_results(response: FencedWriteResponse, codec: CodecOptions[Any]) -> list[OperationResult]:
    return [
        OperationResult(
            result.matched,
            result.modified,
            result.inserted,
            result.deleted,
            bson.decode(result.id.bson, codec)["_id"] if result.id.bson else None,
        )
        for result in response.results
    ]


def _encode_operation(operation: Operation, codec: CodecOptions[Any]) -> operation_pb2.Operation:
    def encode(field: str, document: object) -> bytes:
        if not isinstance(document, Mapping):
            raise invalid(field, f"must be a mapping, not {type(document).__name__}")
        try:
            return bson.encode(document, codec_options=codec)
        except (BSONError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise invalid(field, f"cannot be BSON: {error}") from None

    encoded = operation_pb2.Operation(
        database=check_text("database", operation.database),
        collection=check_text("collection", operation.collection),
    )
    if isinstance(operation, Insert):
        encoded.insert.document.bson = encode("document", operation.document)
        return encoded

    if operation.expect_matched is not None:
        encoded.expect_matched = check_int64("expect_matched", operation.expect_matched, 0)
    query = encode("filter", operation.filter)
    match operation:
        case Update():
            encoded.update.filter.bson = query
            encoded.update.many = check_flag("many", operation.many)
            encoded.update.upsert = check_flag("upsert", operation.upsert)
            if isinstance(operation.update, Sequence):
                for stage in operation.update:
                    encoded.update.pipeline.add(bson=encode("update", stage))
            else:
                encoded.update.update.bson = encode("update", operation.update)
        case Replace():
            encoded.replace.filter.bson = query
            encoded.replace.replacement.bson = encode("replacement", operation.replacement)
            encoded.replace.upsert = check_flag("upsert", operation.upsert)
        case Delete():
            encoded.delete.filter.bson = query
            encoded.delete.many = check_flag("many", operation.many)
    return encoded
