"""Opens a topology's state, off the event loop and with a time limit.

Nimbus does this for the UI, because it knows the database's password and tells it to no client.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from squall.cluster.host.state_location import rows_elsewhere, state_location_in
from squall.cluster.protocol.stored import AskLetters, AskState, ChangeLetters, StoredQuestion
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.settings.masking import redact
from squall.cluster.store.records import Deployment
from squall.nimbus.state_place import addresses_in
from squall.stream.errors import SquallError

_ANSWER_SECS = 10.0  # the UI waits for fifteen
# A database that hangs must not hold the threads in which Nimbus writes to its own store.
_THREADS = ThreadPoolExecutor(4, "stored")


async def answer(
    question: StoredQuestion, deployment: Deployment, settings: ClusterSettings
) -> object:
    work = asyncio.get_running_loop().run_in_executor(
        _THREADS, _answer, question, deployment, settings
    )
    try:
        return await asyncio.wait_for(work, _ANSWER_SECS)
    except TimeoutError:
        reason = f"the database has not answered within {_ANSWER_SECS:g} s"
        reason += ", and may yet make the change" * isinstance(question, ChangeLetters)
    except Exception as error:  # each driver has errors of its own
        reason = redact(str(error).strip())
    raise SquallError(f"Nimbus cannot get at the state of {deployment.name}: {reason}")


def _answer(question: StoredQuestion, deployment: Deployment, settings: ClusterSettings) -> object:
    # Imported here, so that a cluster with no state never loads them.
    from squall.nimbus.stored import keys, letters
    from squall.state.checkpoints.stored import StoredState

    program, location = deployment.program, state_location_in(settings)
    home, addresses = addresses_in(program, deployment.name)
    with closing(StoredState(location, home, rows_elsewhere(location, home, addresses))) as state:
        match question:
            case AskState():
                return keys.page(state, question)
            case AskLetters():
                return letters.page(state.dead_letters, question, program.topology)
            case ChangeLetters():
                return letters.change(state.dead_letters, question, program.topology)
