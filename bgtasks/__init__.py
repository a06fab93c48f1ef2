"""Durable background jobs inside an ASGI app."""
