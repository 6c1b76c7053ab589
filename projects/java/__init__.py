"""Topologies that a Java main class builds: runs that class as a client of Nimbus."""
