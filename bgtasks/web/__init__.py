"""The ASGI side: the middleware, background routes and the pages under its prefix."""
