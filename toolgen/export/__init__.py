"""Start the front end in a child process, and cache what it writes."""
