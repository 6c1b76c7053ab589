"""Counts the records of each key in the topic `clicks`, and writes each count to `counts`, once.

squall run examples/kafka-count/topology.py -c kafka.bootstrap.servers=localhost:9092
"""

from squall.flow import Flow, Kafka

flow = Flow(config={"kafka.bootstrap.servers": "localhost:9092"})
keys = flow.read(Kafka(topic="clicks", fields=["key"]))
counts = keys.key_by(lambda key: key).count(name="count")
counts.write(Kafka(topic="counts", key=lambda pair: pair[0], value=lambda pair: pair[1]))
