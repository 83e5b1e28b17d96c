"""Which candidates breed, and which survive."""
