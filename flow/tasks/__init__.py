"""What runs a flow's steps inside its tasks."""
