"""How the hooks of a `Spout` or `Bolt` are called, whether plain or `async def`."""
