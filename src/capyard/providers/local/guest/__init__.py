"""Programs that are copied into each machine. They run on its Python, so they import nothing of capyard."""
