"""Railway dispatching in Flatland. It needs the flatland extra."""
