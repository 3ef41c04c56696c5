"""Watch a stream for a change, with a p-value that is valid however often one looks."""
