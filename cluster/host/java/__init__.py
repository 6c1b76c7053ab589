"""Finds a JVM and Storm's jars on this host, fetches jars, and compiles Java against them."""
