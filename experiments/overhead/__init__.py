"""What an optimizer itself costs, beside its peers, on a scripted model."""
