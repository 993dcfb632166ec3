"""Running work on many cases: executors, the disk cache and the loop over cases."""
