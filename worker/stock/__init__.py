"""Stock components. They never block, so they run on the worker's own loop."""
