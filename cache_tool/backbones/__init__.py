"""Pretrained networks, cut at a layer, as sources of feature maps."""
