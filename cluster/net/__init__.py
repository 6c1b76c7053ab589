"""Listeners, access control, TLS and framing."""
