"""An ordinary PyMongo program, which knows nothing of leases. drivers_test.go runs it."""

import os
import sys
from collections.abc import Callable
from typing import Any

from pymongo import MongoClient, ReturnDocument
from pymongo.client_session import ClientSession
from pymongo.errors import DuplicateKeyError, OperationFailure

client: MongoClient[dict[str, Any]] = MongoClient(os.environ["MONGODB_URI"])
database = client.get_default_database()


def withdraw() -> object:
    account = database.accounts.find_one_and_update(
        {"_id": 1}, {"$inc": {"balance": -10}}, return_document=ReturnDocument.AFTER
    )
    return account and account["balance"]


def restock() -> object:
    update = {"$inc": {"items.$[item].count": 5}}
    return database.accounts.update_one({"_id": 1}, update, array_filters=[{"item.sku": "b"}]).modified_count


def record() -> object:
    def copy_balance(session: ClientSession) -> object:
        [account] = database.accounts.find({"_id": 1}, session=session)
        database.ledger.insert_one({"balance": account["balance"]}, session=session)
        return account["balance"]

    with client.start_session() as session:
        return session.with_transaction(copy_balance)


def reopen() -> object:
    try:
        return database.accounts.insert_one({"_id": 1}).inserted_id
    except DuplicateKeyError:
        return "duplicate"


def attempt(step: Callable[[], object]) -> object:
    try:
        return step()
    except OperationFailure as error:
        return (error.details or {}).get("codeName", error)


for _ in sys.stdin:
    print(*map(attempt, [withdraw, restock, record, reopen]), flush=True)
