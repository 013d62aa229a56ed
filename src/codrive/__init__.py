"""CoDrive. The three packages here are links to the folders at the top of the checkout."""
