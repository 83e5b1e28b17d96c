"""Asking a model for a better text: what it is shown, what it is asked, and which answers are refused."""
