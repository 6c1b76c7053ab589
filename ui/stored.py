"""The pages and REST routes for what a topology stores: checkpoints, dead letters and state."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from squall.cluster.protocol.questions import TopologyState
from squall.cluster.protocol.stored import (
    AskLetters,
    AskState,
    Changed,
    ChangeLetters,
    LetterPage,
    StatePage,
)
from squall.ui import formats, progress
from squall.ui.calls import Call, Routes, parameters
from squall.ui.pages import render
from squall.ui.replies import Json
from squall.ui.rest import TOPOLOGY

pages, routes = Routes(), Routes()
_LetterId = Annotated[int, Meta(ge=0, le=2**62)]


class _Subject(Struct):
    id: str


class _Keys(_Subject):
    component: str | None = None
    search: str = ""
    after: Annotated[str, Meta(pattern=r"\A([0-9a-f]{2})*\Z", description="a page's `next`")] = ""


class _Letters(_Subject):
    step: str | None = None
    after: _LetterId = 0


class _Change(_Subject, forbid_unknown_fields=True):
    action: Literal["replay", "clear"]
    last: _LetterId  # required, so that nobody clears letters that came after they looked
    first: _LetterId = 0
    step: str | None = None


def _topology(call: Call) -> TopologyState:
    return call.nimbus.topology(parameters(call.request, _Subject).id)


def _checkpointed(call: Call) -> TopologyState:
    state = _topology(call)
    if state.namespace is None:
        raise HTTPException(
            400, f"{state.name} has no checkpoints, and so no dead letters or state"
        )
    return state


@routes.add("GET", f"{TOPOLOGY}/checkpoints")
def checkpoints(call: Call) -> Json:
    return progress.reply(_topology(call))


@pages.add("GET", "/checkpoints.html")
def checkpoints_page(call: Call) -> Response:
    state = _checkpointed(call)
    return render(call.request, "checkpoints", state=state, reply=progress.reply(state))


@routes.add("GET", f"{TOPOLOGY}/state")
def keys(call: Call) -> StatePage:
    asked = parameters(call.request, _Keys)
    question = AskState(_checkpointed(call).id, asked.component, asked.search, asked.after)
    return call.nimbus.ask(question, StatePage)


@pages.add("GET", "/state.html")
def keys_page(call: Call) -> Response:
    asked = parameters(call.request, _Keys)
    return render(call.request, "state", state=_topology(call), asked=asked, page=keys(call))


@routes.add("GET", f"{TOPOLOGY}/dead-letters")
def letters(call: Call) -> LetterPage:
    asked = parameters(call.request, _Letters)
    return call.nimbus.ask(AskLetters(_checkpointed(call).id, asked.step, asked.after), LetterPage)


@pages.add("GET", "/dead-letters.html")
def letters_page(call: Call) -> Response:
    asked = parameters(call.request, _Letters)
    return render(call.request, "letters", state=_topology(call), asked=asked, page=letters(call))


@routes.add("POST", f"{TOPOLOGY}/dead-letters/{{action}}")
def change_letters(call: Call) -> Json:
    if empty := [name for name, value in call.request.query_params.items() if not value]:
        raise HTTPException(400, f"{empty[0]} is empty.")  # to ignore it would choose more letters
    asked, topology_id = parameters(call.request, _Change), _checkpointed(call).id
    question = ChangeLetters(topology_id, asked.action, asked.step, asked.first, asked.last)
    changed = call.nimbus.ask(question, Changed)
    letters = formats.some(changed.count, "letter")
    done = f"{letters} will be replayed." if asked.action == "replay" else f"Cleared {letters}."
    if changed.refusals:
        raise HTTPException(409, " ".join([done, *changed.refusals]))
    return {"status": "success", "count": changed.count, "message": done}
