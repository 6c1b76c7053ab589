# Each of Storm's classes that Squall has a version of.
name: stock
components:
  - id: builder
    className: org.apache.storm.kafka.spout.KafkaSpoutConfig$Builder
    constructorArgs: ["${ENV-KAFKA}", [in]]
    properties: [{name: offsetCommitPeriodMs, value: 200}]
    configMethods: [{name: setProp, args: [{group.id: from-storm, fetch.max.wait.ms: 100}]}]
  - id: config
    className: org.apache.storm.kafka.spout.KafkaSpoutConfig
    constructorArgs: [{ref: builder}]
  - id: mapper
    className: org.apache.storm.kafka.bolt.mapper.FieldNameBasedTupleToKafkaMapper
    constructorArgs: [key, value]
spouts:
  - {id: records, className: org.apache.storm.kafka.spout.KafkaSpout, constructorArgs: [{ref: config}]}
  - {id: requests, className: org.apache.storm.drpc.DRPCSpout, constructorArgs: [count]}
  - {id: words, className: org.apache.storm.testing.TestWordSpout}
bolts:
  - id: copies
    className: org.apache.storm.kafka.bolt.KafkaBolt
    configMethods:
      - {name: withProducerProperties, args: [{bootstrap.servers: "${ENV-KAFKA}", acks: "1"}]}
      - {name: withTopicSelector, args: [stock]}
      - {name: withTupleToKafkaMapper, args: [{ref: mapper}]}
  - {id: prepare, className: org.apache.storm.drpc.PrepareRequest}
  - {id: answer, className: org.apache.storm.testing.TestWordCounter} # of each request's id: 1
  - {id: join, className: org.apache.storm.drpc.JoinResult, constructorArgs: [prepare]}
  - {id: results, className: org.apache.storm.drpc.ReturnResults}
  - {id: counts, className: org.apache.storm.testing.TestWordCounter}
  - {id: total, className: org.apache.storm.testing.TestGlobalCount}
  - {id: sum, className: org.apache.storm.testing.TestAggregatesCounter}
  - {id: log, className: org.apache.storm.flux.wrappers.bolts.LogInfoBolt}
streams:
  - {from: records, to: copies, grouping: {type: SHUFFLE}}
  - {from: requests, to: prepare, grouping: {type: SHUFFLE}}
  - {from: prepare, to: answer, grouping: {type: SHUFFLE}}
  - {from: answer, to: join, grouping: {type: FIELDS, args: [word]}}
  - {from: prepare, to: join, grouping: {type: FIELDS, streamId: ret, args: [request]}}
  - {from: join, to: results, grouping: {type: SHUFFLE}}
  - {from: words, to: counts, grouping: {type: PARTIAL_KEY, args: [word]}}
  - {from: words, to: total, grouping: {type: GLOBAL}}
  - {from: counts, to: sum, grouping: {type: GLOBAL}}
  - {from: sum, to: log, grouping: {type: SHUFFLE}}
