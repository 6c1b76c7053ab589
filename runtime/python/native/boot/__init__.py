"""The folder that a worker adds to a child's `PYTHONPATH`, so that Python runs `sitecustomize`."""
