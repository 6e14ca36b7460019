"""Any layers of any network on any images, as plain arrays."""
