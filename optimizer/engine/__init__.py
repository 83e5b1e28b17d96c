"""What runs in our own environment. The application's Python is never shown this package."""
