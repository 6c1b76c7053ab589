config: {overridden: yes}
bolts:
  - {id: count, className: org.apache.storm.testing.TestWordCounter, parallelism: 2}
