"""What a flow is: its steps, their names, and which task runs each. No IO."""
