# Copies a topic, with only Storm's classes and the Java clients' properties.
name: copy
components:
  - id: security
    className: java.util.Properties
    configMethods:
      - {name: put, args: [security.protocol, SASL_SSL]}
      - {name: put, args: [ssl.truststore.type, PEM]}
      - {name: put, args: [ssl.truststore.location, "${certificate}"]}
      - {name: put, args: [ssl.truststore.password, unused]}
      - {name: put, args: [ssl.protocol, TLSv1.2]}
      - {name: put, args: [ssl.enabled.protocols, "TLSv1.2,TLSv1.3"]}
      - {name: put, args: [sasl.mechanism, PLAIN]}
      - name: put
        args:
          - sasl.jaas.config
          - org.apache.kafka.common.security.plain.PlainLoginModule required
            username="ann" password="open sesame";
  - id: builder
    className: org.apache.storm.kafka.spout.KafkaSpoutConfig$Builder
    constructorArgs: ["${servers}", ["${topic}"]]
    properties:
      - {name: firstPollOffsetStrategy, value: EARLIEST}
      - {name: offsetCommitPeriodMs, value: 200}
    configMethods:
      - {name: setProp, args: [{ref: security}]}
      - {name: setProp, args: [{group.id: flux, max.poll.records: 100, fetch.max.wait.ms: 100}]}
      - {name: setProp, args: [exclude.internal.topics, true]}
  - id: config
    className: org.apache.storm.kafka.spout.KafkaSpoutConfig
    constructorArgs: [{ref: builder}]
  - id: producer
    className: java.util.Properties
    configMethods:
      - {name: putAll, args: [{ref: security}]}
      - {name: put, args: [bootstrap.servers, "${servers}"]}
      - {name: put, args: [acks, "1"]}
      - {name: put, args: [value.serializer, org.apache.kafka.common.serialization.StringSerializer]}
  - id: selector
    className: org.apache.storm.kafka.bolt.selector.DefaultTopicSelector
    constructorArgs: ["${topic}-out"]
  - id: mapper
    className: org.apache.storm.kafka.bolt.mapper.FieldNameBasedTupleToKafkaMapper
    constructorArgs: [key, value]
spouts:
  - {id: in, className: org.apache.storm.kafka.spout.KafkaSpout, constructorArgs: [{ref: config}]}
bolts:
  - id: out
    className: org.apache.storm.kafka.bolt.KafkaBolt
    configMethods:
      - {name: withProducerProperties, args: [{ref: producer}]}
      - {name: withTopicSelector, args: [{ref: selector}]}
      - {name: withTupleToKafkaMapper, args: [{ref: mapper}]}
streams:
  - {from: in, to: out, grouping: {type: SHUFFLE}}
