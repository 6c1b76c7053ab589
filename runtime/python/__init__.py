"""Components and topologies written in Python, and what drives one task of them."""
