"""`init`, `get providers`, `upgrade provider` and `delete provider`, and the templates of `generate cluster`."""
