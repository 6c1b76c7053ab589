# Counts the words of a text file on two workers, with pystorm components:
#   squall run examples/wordcount/topology.yaml -c wordcount.file=$PWD/README.md --for 3
name: wordcount

config:
  topology.workers: 2
  topology.max.spout.pending: 1000
  pystorm.log.level: warning

spouts:
  - id: lines
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs:
      - [python3, lines.py]
      - [line]

bolts:
  - id: split
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [python3, split.py]
      - [word]
    parallelism: 2

  - id: count
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [python3, count.py]
      - [word, count]
    parallelism: 2

  - id: top
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [python3, top.py]
    configMethods:
      - name: addComponentConfig
        args: [topology.tick.tuple.freq.secs, 1]

streams:
  - {from: lines, to: split, grouping: {type: SHUFFLE}}
  - {from: split, to: count, grouping: {type: FIELDS, args: [word]}}
  - {from: count, to: top, grouping: {type: GLOBAL}}
