"""What a worker tells about itself. It is gathered a batch at a time, and stored by a thread of its own."""
