"""What the commands share: how they find their app, read their options and print."""
