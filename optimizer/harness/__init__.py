"""What an agent is written with: model calls, tools, the loop between them, and approvals."""
