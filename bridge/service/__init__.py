"""The HTTP service and its web page: a thin, stateless layer over the public API."""
