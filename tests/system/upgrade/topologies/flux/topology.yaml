# Flux stores each ready-made class under the module that defines it.
name: flux
spouts:
  - id: lines
    className: squall.connectors.FileSpout
    properties: [{name: path, value: ~/events.log}]
bolts:
  - id: parse
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, parse.py], [id, user, time, amount]]
  - id: totals
    className: squall.state.AggregateBolt
    properties:
      - {name: key, value: user}
      - {name: compute, value: {events: count, total: sum(amount), mean: mean(amount)}}
  - id: threes
    className: squall.state.WindowBolt
    properties: [{name: key, value: user}, {name: count, value: 3}, {name: select, value: id}]
  - id: rows
    className: squall.connectors.SqlBolt
    properties:
      - {name: table, value: totals}
      - {name: key, value: user}
      - name: setup
        value: CREATE TABLE IF NOT EXISTS totals (user text PRIMARY KEY, events int, total int, mean real)
  - {id: out, className: squall.connectors.JsonLinesBolt}
streams:
  - {from: lines, to: parse, grouping: {type: SHUFFLE}}
  - {from: lines, to: out, grouping: {type: LOCAL_OR_SHUFFLE}}
  - {from: parse, to: totals, grouping: {type: FIELDS, args: [user]}}
  - {from: parse, to: threes, grouping: {type: FIELDS, args: [user]}}
  - {from: totals, to: rows, grouping: {type: SHUFFLE}}
  - {from: threes, to: out, grouping: {type: NONE}}
