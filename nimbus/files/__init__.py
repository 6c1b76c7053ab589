"""The files of code and blobs: uploads, downloads, local copies and replication."""
