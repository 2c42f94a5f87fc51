"""`capyard upgrade cluster`: its `route`, its `beginning` on a server, and its edits to `files`."""
