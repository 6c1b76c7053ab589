"""Storm's REST API, and Squall's additions to it."""
