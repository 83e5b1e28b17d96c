"""How a child is made from a parent: reflection with its guards, examples, and TPE."""
