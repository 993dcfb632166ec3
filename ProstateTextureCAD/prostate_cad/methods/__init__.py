"""The detection methods, their bundled models, and how any of them is fitted and run."""
