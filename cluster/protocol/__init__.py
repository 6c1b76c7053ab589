"""The messages between Squall's daemons, and the connections that carry them."""
