"""The handlers of Nimbus's Thrift calls."""
