"""Nimbus: the Thrift service, the topology lifecycle and the scheduler."""
