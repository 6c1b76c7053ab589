"""What runs inside a task's process, and the interface between it and an operator."""
