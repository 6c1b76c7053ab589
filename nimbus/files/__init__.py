"""Code and blobs: uploads, downloads, storage and replication."""
