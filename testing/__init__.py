"""Run a component or a whole topology inside a unit test."""
