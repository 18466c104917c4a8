"""From the user's files to records, and from records to a Task."""
