"""From the user's data to a Task."""
