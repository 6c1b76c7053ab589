"""The supervisor: makes this host's workers match its assignments."""
