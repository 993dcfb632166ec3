"""Everything that rebuilds the bundled models."""
