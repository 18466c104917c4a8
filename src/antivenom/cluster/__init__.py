"""Running jobs on other machines, through Ray, with no shared file system."""
