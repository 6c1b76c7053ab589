"""A Kafka spout and bolt, on librdkafka."""
