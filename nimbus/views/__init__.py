"""Nimbus's state in the shapes that clients ask for."""
