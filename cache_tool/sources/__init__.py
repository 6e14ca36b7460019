"""What gives feature maps, and the base as one such source."""
