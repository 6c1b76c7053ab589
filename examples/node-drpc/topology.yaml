# A DRPC function in JavaScript:
#   squall dev
#   squall submit examples/node-drpc/topology.yaml
#   curl http://127.0.0.1:3774/drpc/shout/hello
name: shout

spouts:
  - id: requests
    className: org.apache.storm.drpc.DRPCSpout
    constructorArgs: [shout]

bolts:
  - id: shout
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[node, shout.js], [result, return-info]]

  - id: return
    className: org.apache.storm.drpc.ReturnResults

streams:
  - {from: requests, to: shout, grouping: {type: SHUFFLE}}
  - {from: shout, to: return, grouping: {type: SHUFFLE}}
