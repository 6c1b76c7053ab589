"""Web pages, REST and metrics, as a client of Nimbus."""
