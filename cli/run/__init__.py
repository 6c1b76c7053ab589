"""`squall run`: one topology on a cluster of its own, shown in the terminal."""
