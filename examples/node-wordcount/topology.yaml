# A word count in JavaScript. It needs Node.js and no packages:
#   squall run examples/node-wordcount/topology.yaml --for 3
name: node-wordcount

config:
  topology.max.spout.pending: 100

spouts:
  - id: sentences
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs:
      - [node, sentences.js]
      - [sentence]

bolts:
  - id: split
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [node, split.js]
      - [word]

  - id: count
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [node, count.js]
    configMethods:
      - name: addComponentConfig
        args: [topology.tick.tuple.freq.secs, 1]
    parallelism: 2

streams:
  - {from: sentences, to: split, grouping: {type: SHUFFLE}}
  - {from: split, to: count, grouping: {type: FIELDS, args: [word]}}
