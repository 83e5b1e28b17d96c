"""The search for better targets."""
