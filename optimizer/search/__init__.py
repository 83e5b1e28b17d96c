"""The search for better targets, and the test that says whether they are better."""
