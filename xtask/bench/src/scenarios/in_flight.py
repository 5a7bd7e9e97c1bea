"""Checks the requests of a file, a number of them at a time. Prints the seconds that it took."""

import asyncio
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import handseal


async def check(home: handseal.Home, requests: Iterator[bytes]) -> None:
    for request in requests:
        verdict = await home.check_async(request)
        if verdict.audit != "ok":
            sys.exit(f"got {verdict}")


async def main(lines: list[bytes], in_flight: int) -> None:
    home, requests = handseal.Home(), iter(lines)
    await asyncio.gather(*(check(home, requests) for _ in range(in_flight)))
    home.close()


start = time.perf_counter()
asyncio.run(main(Path(sys.argv[1]).read_bytes().splitlines(), int(sys.argv[2])))
print(time.perf_counter() - start)
