"""The conformance worker: for threads or, with the argument "asyncio", for asyncio."""

import asyncio
import logging
import sys

import with_asyncio
import with_threads

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
if sys.argv[1:] == ["asyncio"]:
    asyncio.run(with_asyncio.serve())
else:
    with_threads.serve()
