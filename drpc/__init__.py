"""DRPC: applications call functions that topologies serve."""

from squall.drpc.client import AsyncDRPCClient, DRPCClient
from squall.drpc.errors import DRPCError, ErrorType

__all__ = ["AsyncDRPCClient", "DRPCClient", "DRPCError", "ErrorType"]
