"""Downloads a file from a Nimbus, on its own connection so that reports are not delayed."""

import hashlib
from contextlib import closing
from pathlib import Path
from ssl import SSLContext

from squall.cluster.host.background import within
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import FileChunk, FileRequest
from squall.cluster.store.records import NimbusAddress
from squall.stream.errors import SquallError

_STALL_SECS = 30.0


async def download(source: NimbusAddress, digest: str, path: Path, tls: SSLContext | None) -> None:
    channel: Channel[FileChunk] = await Channel.to_nimbus(source, FileChunk, tls)
    checksum = hashlib.sha256()
    with closing(channel), path.open("wb") as file:
        channel.send(FileRequest(digest))
        while (chunk := await within(_STALL_SECS, channel.receive())).data:
            checksum.update(chunk.data)
            file.write(chunk.data)
    if chunk.error or checksum.hexdigest() != digest:
        raise SquallError(f"Nimbus {source} {chunk.error or 'has a damaged copy of the file'}")
