"""The pages of what a topology stores: checkpoints, state and dead letters."""

from starlette.responses import Response

from squall.ui.api import progress, stored
from squall.ui.calls import Call, Routes, parameters
from squall.ui.pages.routes import render

routes = Routes()


@routes.add("GET", "/checkpoints.html")
def checkpoints_page(call: Call) -> Response:
    state = stored.checkpointed(call)
    return render(call.request, "checkpoints", state=state, reply=progress.reply(state))


@routes.add("GET", "/state.html")
def keys_page(call: Call) -> Response:
    asked = parameters(call.request, stored.KeysQuery)
    return render(
        call.request, "state", state=stored.topology_of(call), asked=asked, page=stored.keys(call)
    )


@routes.add("GET", "/dead-letters.html")
def letters_page(call: Call) -> Response:
    asked = parameters(call.request, stored.LettersQuery)
    return render(
        call.request,
        "letters",
        state=stored.topology_of(call),
        asked=asked,
        page=stored.letters(call),
    )
