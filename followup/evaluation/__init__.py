"""The accuracy of any model on sets of labelled images."""
