"""Installing the engine, and running it in another process."""
