"""A daemon's background work ends when it should."""

import asyncio
from contextlib import suppress

import pytest

from squall.cluster.host.background import running


async def fail_after(turns):
    for _ in range(turns):
        await asyncio.sleep(0)
    raise ConnectionError


def test_an_error_in_the_work_ends_the_block():
    async def main():
        async with running(asyncio.sleep(3600)), running(fail_after(1), asyncio.sleep(3600)):
            await asyncio.sleep(3600)

    with pytest.raises(ConnectionError):
        asyncio.run(main())


@pytest.mark.parametrize("failing", ["work", "block"])
@pytest.mark.parametrize("turns", range(12))
def test_a_cancellation_that_comes_with_an_error_is_not_lost(failing, turns):
    async def retry():
        for _ in range(100):
            with suppress(ConnectionError):
                async with running(fail_after(2 if failing == "work" else 99)):
                    await fail_after(2 if failing == "block" else 99)

    async def main():
        task = asyncio.create_task(retry())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
