"""Pretrained networks in a workspace: their stored weights, and their layers as sources of maps."""
