"""The service's pages for people. They are made on the server, and work without their one script."""
