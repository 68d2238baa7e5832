"""From a step to its derived recursions, by one forward rule and its transpose."""
