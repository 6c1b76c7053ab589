name: not-used
config: {kept: not used, added: [1, 2.5, null]}
bolts:
  - {id: log, className: org.apache.storm.flux.wrappers.bolts.LogInfoBolt}
  - {id: sink, className: org.apache.storm.testing.TestGlobalCount}
streams:
  - {from: count, to: log, grouping: {type: LOCAL_OR_SHUFFLE}}
