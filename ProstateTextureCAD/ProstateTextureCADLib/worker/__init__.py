"""What runs in the worker process. It never imports Slicer or Qt."""
