"""What people say of outputs: good or not, and why. Labels belong to the project, and outlive its runs."""
