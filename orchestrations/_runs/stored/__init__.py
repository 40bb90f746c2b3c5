"""What runs keep in the broker and send through it. All of it is part of the storage format."""
