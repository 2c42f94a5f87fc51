"""`capyard dashboard`: a live, read-only page of the fleet, which a small server on loopback feeds."""
