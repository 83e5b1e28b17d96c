"""Values, errors and options that every other part shares. Imports nothing heavy."""
