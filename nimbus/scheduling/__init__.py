"""Decides which slot each executor runs in. No IO."""
