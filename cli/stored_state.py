"""Finds a namespace's state for the commands that read or change it.

The URL is the first of: the command line's, that of the topology that runs with the namespace or
ran last, the client's conf's, and Nimbus's. Without any, the state is in the cluster's own SQLite
files. Nimbus tells no password, so a URL of the client's is preferred if it differs only in that.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import typer
from msgspec.structs import replace
from thriftpy2.thrift import TApplicationException

from squall.cli.app import nimbus, options
from squall.cluster.host.state_location import (
    Address,
    StateLocation,
    address_of,
    addresses_of,
    rows_elsewhere,
    state_location_in,
)
from squall.cluster.protocol.questions import AskPastState
from squall.cluster.settings.conf import layered, parse_json_conf
from squall.cluster.settings.keys import ClusterSettings, TopologySettings, parse
from squall.cluster.settings.masking import without_password
from squall.cluster.store.records import StatePlace
from squall.state.checkpoints import copying
from squall.state.checkpoints.stored import StoredState
from squall.stream.errors import SquallError
from squall.stream.topology import Topology
from squall.thrift.topology import from_thrift

_HINT = "For state in a database, give its URL: -c topology.state.url=URL"


class _Running(NamedTuple):
    name: str
    topology: Topology
    home: Address
    addresses: dict[str, Address]


class Found(NamedTuple):
    location: StateLocation
    address: Address
    topology: Topology | None  # the one that runs on this state
    elsewhere: dict[str, tuple[str, str]]  # where its components keep rows of their own
    users: list[str]  # the running topologies with this namespace, in whichever database

    @contextmanager
    def opened(self) -> Iterator[StoredState]:
        with closing(StoredState(self.location, self.address, self.elsewhere)) as stored:
            has_place = self.address.url or self.location.folder
            if not (has_place and (stored.dead_letters or stored.components)):
                raise SquallError(f"Found no state of {self.address.namespace}. {_HINT}")
            yield stored


def _running(client: Any, namespace: str) -> Iterator[_Running]:
    for each in client.getTopologySummaries():
        conf = client.getTopologyConf(each.id)
        if address_of(parse_json_conf(conf), each.name).namespace == namespace:
            topology = from_thrift(client.getUserTopology(each.id), lambda *_: None)
            confs = {one.id: layered(conf, one.json_conf) for one in topology.components}
            yield _Running(each.name, topology, *addresses_of(layered(conf), confs, each.name))


def _public(url: str | None) -> str | None:
    return url and without_password(url)


def _past(client: Any, namespace: str) -> StatePlace | None:
    try:
        answer = client.ask(msgspec.msgpack.encode(AskPastState(namespace)))
    except TApplicationException as error:
        if "cannot take this question" not in str(error):
            raise
        return None  # an older Nimbus
    place: StatePlace | None = msgspec.msgpack.decode(answer, type=StatePlace | None)
    return place


def find_state(
    context: typer.Context, namespace: str, url: str | None = None, leaving: str | None = None
) -> Found:
    """`leaving` is a database from which the state is being moved, so it is not the answer."""
    overrides = options(context).overrides
    url = url or parse(TopologySettings, overrides).state_url
    own = parse(TopologySettings, options(context).for_client()).state_url
    try:
        with nimbus(context) as client:
            conf = parse_json_conf(client.getNimbusConf())
            running = list(_running(client, namespace))
            past = None if running else _past(client, namespace)
    except SquallError:
        if not (url or own):
            raise
        return Found(StateLocation(one_host=True), Address(url or own, namespace), None, {}, [])
    location = state_location_in(parse(ClusterSettings, conf))
    if not url and "topology.state.url" not in overrides:  # null there means the cluster's files
        known = [_public(each.home.url) for each in running]
        known += [past.url] if past and past.url != _public(leaving) else []
        theirs = next(filter(None, known), None)
        url = own if theirs in (None, _public(own)) else theirs
        url = url or _public(parse(TopologySettings, conf).state_url)
    user = next((each for each in running if _public(each.home.url) == _public(url)), None)
    elsewhere = past.elsewhere if past and past.url == _public(url) else {}
    return Found(
        replace(location, one_host=True),  # this command can open any file that it is given
        Address(url, namespace),
        user.topology if user else None,
        rows_elsewhere(location, user.home, user.addresses) if user else elsewhere,
        [each.name for each in running],
    )


def copy_state(
    context: typer.Context, namespace: str, source: str | None, target: str | None, overwrite: bool
) -> str:
    """Return what to tell the user. An end that is None is where the cluster keeps the state."""
    is_backup = bool(target and "://" not in target)
    found = find_state(context, namespace, source if target else None, leaving=source)
    if found.users and not is_backup:
        raise SquallError(
            f"{found.users[0]} is running, so its state can only be copied to a backup file. "
            f"To move or restore it, run `squall kill {found.users[0]}` and wait until it is gone."
        )

    def place(text: str | None) -> copying.Place:
        if text is not None:
            return text if "://" in text else Path(text).expanduser().absolute()
        if place := found.address.url or (found.location.folder and found.location):
            return place
        raise SquallError(f"This cluster has no state folder. {_HINT}")

    elsewhere = found.elsewhere if target else {}
    copied = copying.copy(namespace, place(source), place(target), overwrite, elsewhere)
    lines = [
        f"Copied the state of {namespace} to {copying.shown(place(target))}: "
        f"checkpoint {copied.checkpoint}, {copied.rows:,} row(s), "
        f"{copied.letters:,} dead letter(s)."
    ]
    if copied.gathered:
        lines.append(
            f"The copy includes the rows of {', '.join(f'[{e}]' for e in copied.gathered)}. Before "
            "it is used, remove topology.state.url and topology.state.namespace from components."
        )
    return "\n".join(lines)
