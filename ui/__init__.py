"""The web pages, the REST API and Prometheus metrics. The UI gets all its data from Nimbus."""
