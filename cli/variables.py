"""Settings from environment variables: `SQUALL_CONF_UI_PORT` sets `ui.port`.

The prefix is not just `SQUALL_`, because Kubernetes makes variables such as `SQUALL_UI_PORT` for a
service named `squall-ui`. A setting that takes text gets the value as it is, so that a password
needs no quoting. Any other value is YAML, and a list may leave out its brackets.
"""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from msgspec import inspect

from squall.cluster.settings.conf import VARIABLE_PREFIX, variable_for
from squall.cluster.settings.keys import ClusterSettings, Conf, SettingError, TopologySettings
from squall.cluster.settings.resources import ResourceSettings
from squall.projects.yaml_file import parse_yaml

SETTINGS = ClusterSettings, TopologySettings, ResourceSettings


def _kinds(of: inspect.Type) -> Iterator[type]:
    if isinstance(of, inspect.UnionType):
        for each in of.types:
            yield from _kinds(each)
    elif isinstance(of, inspect.Metadata):
        yield from _kinds(of.type)
    else:
        yield type(of)


def read_variables(environment: Mapping[str, str]) -> Iterator[tuple[str, Conf]]:
    """Each variable's name, with its setting. An empty one sets nothing."""
    given = {k: text for k, text in environment.items() if k.startswith(VARIABLE_PREFIX) and text}
    if not given:
        return
    fields = {
        variable_for(field.encode_name): field
        for settings in inspect.multi_type_info(SETTINGS)
        if isinstance(settings, inspect.StructType)
        for field in settings.fields
    }
    for name, text in sorted(given.items()):
        if name not in fields:
            hints = (f" Did you mean {each}?" for each in get_close_matches(name, fields, 1, 0.85))
            raise SettingError(f"The variable {name} names no setting.{''.join(hints)}")
        kinds, text = set(_kinds(fields[name].type)), text.strip("\r\n")  # as a file would end
        if inspect.VarTupleType in kinds and not text.lstrip().startswith("["):
            value = text if inspect.StrType in kinds else parse_yaml(f"[{text}]", name)
        elif inspect.StrType in kinds and inspect.VarTupleType not in kinds:
            value = text
        else:
            value = parse_yaml(text, name)
        yield name, {fields[name].encode_name: value}
