"""Container images, pulled and unpacked into the cache with no container engine."""
