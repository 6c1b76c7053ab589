# Uses all that a Flux file can say without Java code of its own.
name: ${topology.name}
config:
  test.folder: ${ENV-TEST_FOLDER}
  topology.workers: 1
  overridden: no
  kept: mine
includes:
  - {file: common.yaml}
  - {file: /overrides.yaml, resource: true, override: true}
components:
  - id: byValue
    className: org.apache.storm.tuple.Fields
    constructorArgs:
      - [value]
  - id: environment
    className: java.util.HashMap
    configMethods:
      - name: put
        args: [GREETING, "${greetings[1]}"]
spouts:
  - id: spout
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs:
      - [python, run_spout.py]
    properties:
      - {name: defaultStream, value: [value]}
    configMethods:
      - {name: setNamedStream, args: [side, [a, b]]}
      - {name: addComponentConfig, args: [test.count, 20]}
  - id: words
    className: org.apache.storm.testing.TestWordSpout
    constructorArgs: [false]
bolts:
  - id: sink
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [python, run_sink.py]
    properties:
      - {name: env, ref: environment}
    numTasks: 2
  - id: count
    className: org.apache.storm.flux.wrappers.bolts.LogInfoBolt
  - id: unconnected
    className: org.apache.storm.testing.TestGlobalCount
streams:
  - name: only for the reader
    from: spout
    to: sink
    grouping:
      type: CUSTOM
      customClass:
        className: org.apache.storm.grouping.PartialKeyGrouping
        constructorArgs:
          - ref: byValue
  - {from: words, to: count, grouping: {type: FIELDS, args: [word]}}
  - {from: spout, to: log, grouping: {type: GLOBAL, streamId: side}}
