"""The REST routes for what a topology stores: checkpoints, dead letters and state."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from squall.cluster.protocol.questions import TopologyState
from squall.cluster.protocol.stored import (
    AskLetters,
    AskState,
    Changed,
    ChangeLetters,
    LetterPage,
    StatePage,
)
from squall.ui import formats
from squall.ui.api import progress
from squall.ui.api.replies import Json
from squall.ui.api.rest import TOPOLOGY
from squall.ui.calls import Call, Routes, parameters

routes = Routes()
_LetterId = Annotated[int, Meta(ge=0, le=2**62)]


class _Subject(Struct):
    id: str


class KeysQuery(_Subject):
    component: str | None = None
    search: str = ""
    after: Annotated[str, Meta(pattern=r"\A([0-9a-f]{2})*\Z", description="a page's `next`")] = ""


class LettersQuery(_Subject):
    step: str | None = None
    after: _LetterId = 0


class _Change(_Subject, forbid_unknown_fields=True):
    action: Literal["replay", "clear"]
    last: _LetterId  # required, so that nobody clears letters that came after they looked
    first: _LetterId = 0
    step: str | None = None


def topology_of(call: Call) -> TopologyState:
    return call.nimbus.topology(parameters(call.request, _Subject).id)


def checkpointed(call: Call) -> TopologyState:
    state = topology_of(call)
    if state.namespace is None:
        raise HTTPException(
            400, f"{state.name} has no checkpoints, and so no dead letters or state"
        )
    return state


@routes.add("GET", f"{TOPOLOGY}/checkpoints")
def checkpoints(call: Call) -> Json:
    return progress.reply(topology_of(call))


@routes.add("GET", f"{TOPOLOGY}/state")
def keys(call: Call) -> StatePage:
    asked = parameters(call.request, KeysQuery)
    question = AskState(checkpointed(call).id, asked.component, asked.search, asked.after)
    return call.nimbus.ask(question, StatePage)


@routes.add("GET", f"{TOPOLOGY}/dead-letters")
def letters(call: Call) -> LetterPage:
    asked = parameters(call.request, LettersQuery)
    return call.nimbus.ask(AskLetters(checkpointed(call).id, asked.step, asked.after), LetterPage)


@routes.add("POST", f"{TOPOLOGY}/dead-letters/{{action}}")
def change_letters(call: Call) -> Json:
    if empty := [name for name, value in call.request.query_params.items() if not value]:
        raise HTTPException(400, f"{empty[0]} is empty.")  # to ignore it would choose more letters
    asked, topology_id = parameters(call.request, _Change), checkpointed(call).id
    question = ChangeLetters(topology_id, asked.action, asked.step, asked.first, asked.last)
    changed = call.nimbus.ask(question, Changed)
    letters = formats.some(changed.count, "letter")
    done = f"{letters} will be replayed." if asked.action == "replay" else f"Cleared {letters}."
    if changed.refusals:
        raise HTTPException(409, " ".join([done, *changed.refusals]))
    return {"status": "success", "count": changed.count, "message": done}
