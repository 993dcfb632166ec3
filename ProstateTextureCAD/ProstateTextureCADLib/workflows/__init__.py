"""Tasks that combine the scene and the worker: analysis, signing, worklists and follow-up."""
