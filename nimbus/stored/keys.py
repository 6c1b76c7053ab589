"""A page of a component's state, by key."""

from itertools import islice

from squall.checkpoints.plan import Role
from squall.cluster.protocol.stored import AskState, StateEntry, StatePage
from squall.cluster.settings.masking import redact
from squall.state.checkpoints.stored import Entry, StoredState, printed
from squall.state.windows.rows import describe

_PAGE_ENTRIES = 50
_MOST_SEARCHED = 200_000  # keys for one page, because the search shares Nimbus's process
_LONGEST_TEXT = 4000
_RANKS = {Role.WINDOWS: 1, Role.SOURCE: 2}  # for the choice of the component to show first


def page(state: StoredState, question: AskState) -> StatePage:
    """A sink is left out, since it stores only output that it has yet to publish."""
    roles = {each: state.role(each) for each in state.components}
    roles = {name: role for name, role in roles.items() if role is not Role.SINK}
    components = {name: role.value for name, role in roles.items()}
    component = question.component
    if component is None:
        component = min(roles, key=lambda each: _RANKS.get(roles[each], 0), default=None)
    if component is None or component not in roles:
        return StatePage(components, component)
    entries, needle = state.scan(component, bytes.fromhex(question.after)), question.search
    shown: list[StateEntry] = []
    last = b""
    for each in islice(entries, _MOST_SEARCHED):
        last = each.name
        if needle.casefold() in _key(each, roles[component]).casefold():
            shown.append(_shown(each, roles[component]))
            if len(shown) == _PAGE_ENTRIES:
                break
    following = last.hex() if next(entries, None) else None
    return StatePage(components, component, state.sizes(component).entries, shown, following)


def _key(entry: Entry, role: Role) -> str:
    """A split may be named by a URL with a password."""
    if role is Role.SOURCE:
        return str(redact(entry.key))
    return describe(entry.key) if role is Role.WINDOWS else entry.key


def _shown(entry: Entry, role: Role) -> StateEntry:
    key, value = _key(entry, role).encode(errors="backslashreplace").decode(), printed(entry.load())
    if role is Role.SOURCE:
        value = redact(value)
    is_cut = max(len(key), len(value)) > _LONGEST_TEXT
    return StateEntry(key[:_LONGEST_TEXT], value[:_LONGEST_TEXT], is_cut)
