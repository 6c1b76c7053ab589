"""The native path: a component on pystorm or storm.py, unchanged, on the batched runtime.

The library keeps its classes and its own loop. Only what it reads, and its emits, acks and fails,
are rerouted. Its handshake, logs, errors and metrics still go over stdin and stdout as multilang.

- `boot/`, `start.py` and `isolation.py` get Squall into the component's interpreter, and
  `releases.py` recognises the library.
- `on_pystorm.py` and `on_storm_py.py` look for reasons to stay on the wire, and reroute the calls.
- `bridge.py` and `outbox.py` connect the component's threads to the runtime, which has a thread of
  its own. `bolt.py` and `spout.py` are that runtime.

The component must not be able to tell. So each shortcut is taken only where its result is known to
be the wire's, and the rest goes through the library's own serializer and the worker's own parser.
"""
