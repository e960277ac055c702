"""What can be in charge of a plant, and the file that holds it. This file imports nothing, not even torch."""
