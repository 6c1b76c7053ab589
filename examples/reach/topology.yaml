# The reach of a URL: how many different people follow someone who has posted it.
#   squall run examples/reach/topology.yaml
# prints a curl command. Try it with the argument example.com/launch.
name: reach

config:
  topology.workers: 2
  pystorm.log.level: warning

spouts:
  - id: requests
    className: org.apache.storm.drpc.DRPCSpout
    constructorArgs: [reach]

bolts:
  - id: prepare
    className: org.apache.storm.drpc.PrepareRequest

  - id: posters
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, reach.py, Posters], [request, poster]]

  - id: followers
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, reach.py, Followers], [request, follower]]
    parallelism: 2

  - id: unique
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, reach.py, Unique], [request, count]]
    configMethods: [{name: addComponentConfig, args: [topology.drpc.gather, true]}]
    parallelism: 3

  - id: total
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, reach.py, Total], [request, reach]]
    configMethods: [{name: addComponentConfig, args: [topology.drpc.gather, true]}]

  - id: join
    className: org.apache.storm.drpc.JoinResult
    constructorArgs: [prepare]

  - id: return
    className: org.apache.storm.drpc.ReturnResults

streams:
  - {from: requests, to: prepare, grouping: {type: SHUFFLE}}
  - {from: prepare, to: posters, grouping: {type: SHUFFLE}}
  - {from: posters, to: followers, grouping: {type: SHUFFLE}}
  - {from: followers, to: unique, grouping: {type: FIELDS, args: [request, follower]}}
  - {from: unique, to: total, grouping: {type: GLOBAL}}
  - {from: total, to: join, grouping: {type: FIELDS, args: [request]}}
  - {from: prepare, to: join, grouping: {type: FIELDS, streamId: ret, args: [request]}}
  - {from: join, to: return, grouping: {type: SHUFFLE}}
