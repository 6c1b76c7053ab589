"""The Java classes of Storm that Squall has its own versions of."""

from typing import Literal, NamedTuple

PACKAGES = "org.apache.storm.", "backtype.storm."
DRPC_SPOUT = "drpc.DRPCSpout"
RETURN_RESULTS = "drpc.ReturnResults"
PREPARE_REQUEST = "drpc.PrepareRequest"
JOIN_RESULT = "drpc.JoinResult"
LOG_INFO = "flux.wrappers.bolts.LogInfoBolt"
WORD_SPOUT = "testing.TestWordSpout"
WORD_COUNTER = "testing.TestWordCounter"
GLOBAL_COUNT = "testing.TestGlobalCount"
AGGREGATES_COUNTER = "testing.TestAggregatesCounter"

PARTIAL_KEY = "grouping.PartialKeyGrouping"
# A ShellComponent holds exactly two words. These classes take any number.
SHELLS = {"spout": "spout.ShellSpout", "bolt": "task.ShellBolt"}
FLUX_SHELLS = {
    "spout": "flux.wrappers.spouts.FluxShellSpout",
    "bolt": "flux.wrappers.bolts.FluxShellBolt",
}


class Signature(NamedTuple):
    role: Literal["spout", "bolt"]
    arguments: tuple[str, ...]  # what each string means
    # As Storm declares them. A submitter may use other field names, so only positions count.
    streams: dict[str, tuple[str, ...]]
    reads: int = 0  # values of each input


SIGNATURES = {
    DRPC_SPOUT: Signature("spout", ("the function's name",), {"default": ("args", "return-info")}),
    RETURN_RESULTS: Signature("bolt", (), {}, reads=2),
    PREPARE_REQUEST: Signature(
        "bolt",
        (),
        {"default": ("request", "args"), "ret": ("request", "return"), "id": ("request",)},
        reads=2,
    ),
    JOIN_RESULT: Signature(
        "bolt",
        ("the id of the component that sends return-info",),
        {"default": ("result", "return-info")},
        reads=2,
    ),
    LOG_INFO: Signature("bolt", (), {}),
    WORD_SPOUT: Signature("spout", (), {"default": ("word",)}),
    WORD_COUNTER: Signature("bolt", (), {"default": ("word", "count")}, reads=1),
    GLOBAL_COUNT: Signature("bolt", (), {"default": ("global-count",)}),
    AGGREGATES_COUNTER: Signature("bolt", (), {"default": ("agg-global",)}, reads=2),
}


def without_package(class_name: str) -> str | None:
    """Strip Storm's package from a class name. Return None if the class is not Storm's."""
    return next((class_name.removeprefix(p) for p in PACKAGES if class_name.startswith(p)), None)
