"""The logic of streams, with no IO and no clock: topologies, routing, acking and flow."""
