"""Files to and from a Study."""
