"""The job service behind `optimize serve`. Its client, `optimizer_server.client`, loads no web framework."""
