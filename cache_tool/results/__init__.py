"""What an analysis gives: numbers with intervals, and figures that are drawn from them on request."""
