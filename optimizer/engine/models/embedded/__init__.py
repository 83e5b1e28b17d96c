"""The model that runs on this machine: getting its weights, and serving them with llama.cpp."""
