"""What lets a kernel over rows move each byte once, in wide accesses."""
