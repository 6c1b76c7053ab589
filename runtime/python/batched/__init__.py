"""The task's side of the batched protocol, with no IO."""
