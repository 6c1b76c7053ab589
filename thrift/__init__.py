"""Storm's Thrift interface: the IDL, and a framed, size-limited server and client."""
