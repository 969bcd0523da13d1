"""Sends each customer the invoice for a month. It is plain PyMongo, and knows nothing of leases."""

import json
import os
import sys
from functools import partial
from typing import Any
from urllib.request import urlopen

from pymongo import MongoClient
from pymongo.client_session import ClientSession

month = sys.argv[1]
client: MongoClient[dict[str, Any]] = MongoClient(os.environ["MONGODB_URI"])
shop = client.get_default_database()


def bill(customer: str, amount: int, session: ClientSession) -> None:
    shop.invoices.insert_one({"customer": customer, "month": month, "amount": amount}, session=session)
    shop.customers.update_one({"_id": customer}, {"$push": {"billed": month}}, session=session)


while due := shop.customers.find_one({"billed": {"$ne": month}}):
    with urlopen(f"{os.environ['METER_URL']}/{due['_id']}") as usage:
        amount = json.load(usage)["amount"]
    with client.start_session() as session:
        session.with_transaction(partial(bill, due["_id"], amount))
    print("billed", due["_id"])
