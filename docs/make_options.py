"""Prints options.md from the declarations: `python docs/make_options.py > docs/options.md`."""

import json

from msgspec.structs import fields

from squall.connectors import catalog

INTRODUCTION = """\
# Ready-made components

Each is a Python class that any topology can name, and that takes its options from the conf.

| from | name it | set an option |
|---|---|---|
| Python | `from squall.connectors import SqlBolt` | `SqlBolt.spec(inputs=..., batch_size=500)` |
| Flux | `className: squall.connectors.SqlBolt` | `properties: [{name: batchSize, value: 500}]` |
| Thrift, streamparse | a shell component with the command `squall-component` and the script \
`squall.connectors:SqlBolt`, which declares its streams | `sql.batch.size: 500` in its conf |

A key in the topology's conf, or after `-c`, serves each component that does not set it. That
keeps URLs and passwords out of the code. Options are checked at submit.

Third-party libraries are extras: `kafka`, `avro`, `files`, `parquet`, `s3`, `sql`, and `postgres`
for state. Install them with Squall on each host, as in `pip install ".[kafka]"`, or list
`squall[kafka]` in the topology's [requirements](python.md#dependencies)."""


def main() -> None:
    print(INTRODUCTION)
    for package, classes in catalog.CLASSES.items():
        for name, kind in classes.items():
            summary = " ".join((kind.__doc__ or "").partition("\n\n")[0].split())
            print(f"\n## {name}\n\nIn `{package}`. {summary}\n")
            print("| option | key | default | meaning |\n|---|---|---|---|")
            for each in fields(kind.options_type):
                value = getattr(kind.options_type(), each.name)
                default = "" if value in (None, (), {}, []) else f"`{json.dumps(value)}`"
                key = kind.options_type.conf_key(each.name)
                print(f"| `{each.name}` | `{key}` | {default} | {each.type.__metadata__[-1]} |")


if __name__ == "__main__":
    main()
