"""Means, variances, quantiles and histograms."""
