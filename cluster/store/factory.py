"""Opens whichever store the settings name, for a daemon's event loop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.base import Store
from squall.cluster.store.embedded import EmbeddedStore


def new_store(settings: ClusterSettings) -> Store:
    if not settings.zookeeper_servers:
        return EmbeddedStore(settings.local_path)
    # Imported here, so that a cluster on one host does not load kazoo.
    from squall.cluster.store.zookeeper import ZooKeeperStore

    return ZooKeeperStore(settings)


@asynccontextmanager
async def open_store(settings: ClusterSettings) -> AsyncIterator[tuple[Store, asyncio.Event]]:
    """Yield the store, and an event that is set whenever the store announces a change."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def notify() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(changed.set)

    store = new_store(settings)
    store.on_change = notify
    try:
        yield store, changed
    finally:
        await asyncio.to_thread(store.close)
