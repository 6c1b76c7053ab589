# Storm's textbook topology, with enough tasks for its textbook rebalance.
name: textbook
config:
  topology.workers: 2
spouts:
  - id: blue-spout
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs: [[python3, steady.py], [text]]
    parallelism: 2
    numTasks: 3
bolts:
  - id: green-bolt
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, relay.py], [text]]
    parallelism: 2
    numTasks: 4
  - id: yellow-bolt
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, relay.py], [text]]
    parallelism: 6
    numTasks: 10
streams:
  - {from: blue-spout, to: green-bolt, grouping: {type: SHUFFLE}}
  - {from: green-bolt, to: yellow-bolt, grouping: {type: SHUFFLE}}
