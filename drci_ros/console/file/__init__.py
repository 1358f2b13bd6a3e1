"""`drci track`: tracks through a file from a list of selections, and the page that edits them."""
