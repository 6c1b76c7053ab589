"""Prints settings.md from the declarations: `python docs/make_settings.py > docs/settings.md`."""

import json

import msgspec
from msgspec.structs import fields

from squall.cluster.settings.keys import ClusterSettings, TopologySettings
from squall.cluster.settings.resources import ResourceSettings
from squall.cluster.settings.unused_keys import WITHOUT_MEANING

SECTIONS = {
    "Cluster": (ClusterSettings, "Read by the daemons and commands."),
    "Topology": (TopologySettings, "Set for a cluster, a topology or one component."),
    "Resources": (ResourceSettings, "Set likewise: what each executor [asks for](scheduling.md)."),
}


def main() -> None:
    print("# Settings\n\nA null stands for the default. Other keys pass through to components.")
    for title, (kind, summary) in SECTIONS.items():
        print(f"\n## {title}\n\n{summary}\n\n| key | default | meaning |\n|---|---|---|")
        for each in fields(kind):
            default = (
                "" if each.default is None else f"`{json.dumps(msgspec.to_builtins(each.default))}`"
            )
            print(f"| `{each.encode_name}` | {default} | {each.type.__metadata__[-1]} |")
    print("\n## Accepted without effect\n\nAs are Storm's other keys.\n\n| keys | why |\n|---|---|")
    for reason, keys in WITHOUT_MEANING.items():
        print(f"| {', '.join(f'`{key}`' for key in keys)} | {reason} |")


if __name__ == "__main__":
    main()
