"""The worker's side of the protocol with the JVM that runs its Java tasks."""
