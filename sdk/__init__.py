"""The classes that users import from `squall`: spouts, bolts and topologies."""
