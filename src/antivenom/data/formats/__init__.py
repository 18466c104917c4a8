"""One module for each family of file formats. Each turns a File into a Part, reading no more than its start."""
