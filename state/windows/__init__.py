"""Bolts that gather their inputs into stored windows."""
